"""These tests import the reference libraries, so they are collected only on request."""


def pytest_ignore_collect(collection_path, config):
    return None if config.option.markexpr.startswith("reference") else True

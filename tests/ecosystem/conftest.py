"""These tests import other libraries, so they are collected only on request."""


def pytest_ignore_collect(collection_path, config):
    marker = {"test_keras_cv.py": "keras_cv", "test_notebooks.py": "notebooks"}
    wanted = config.option.markexpr.startswith(marker.get(collection_path.name, "ecosystem"))
    return None if wanted else True

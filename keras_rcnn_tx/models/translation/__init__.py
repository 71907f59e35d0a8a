"""Translators, and the search that they share."""

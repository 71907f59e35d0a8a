"""Pairs of sentences: their files, and batches."""

"""Readers for annotation formats. Each turns its files into `Record`s."""

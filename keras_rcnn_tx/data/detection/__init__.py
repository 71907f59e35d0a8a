"""Labelled images: their files, the data set, augmentation and batches."""

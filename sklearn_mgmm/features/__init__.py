"""Transformers from images, or pairs of them, to one row a pixel."""

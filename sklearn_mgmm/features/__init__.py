"""Transformers from images, or pairs of them, to one row a pixel."""

from sklearn_mgmm.features._image_features import ImageFeatures

__all__ = ["ImageFeatures"]

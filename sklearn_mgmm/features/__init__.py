"""Transformers from images, or pairs of them, to one row a pixel."""

from sklearn_mgmm.features._image_features import ImageFeatures
from sklearn_mgmm.features._pair_features import MotionFeatures, StereoFeatures

__all__ = ["ImageFeatures", "MotionFeatures", "StereoFeatures"]

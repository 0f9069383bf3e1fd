"""Gaussian mixtures for images and tables, compatible with scikit-learn."""

from sklearn_mgmm.cluster import MGMMClustering
from sklearn_mgmm.features import ImageFeatures, MotionFeatures, StereoFeatures
from sklearn_mgmm.impute import MGMMImputer, MGMMSynthesizer
from sklearn_mgmm.outliers import MGMMOutlierDetector
from sklearn_mgmm.segmentation import (
    MixtureSegmenter,
    RegionHierarchy,
    RegionSegmenter,
    segment,
    split_objects,
)
from sklearn_mgmm.spatial import StudentTSVGMM
from sklearn_mgmm.tree import MGMMTree

__version__ = "0.3.0"

__all__ = [
    "ImageFeatures",
    "MGMMClustering",
    "MGMMImputer",
    "MGMMOutlierDetector",
    "MGMMSynthesizer",
    "MGMMTree",
    "MixtureSegmenter",
    "MotionFeatures",
    "RegionHierarchy",
    "RegionSegmenter",
    "StereoFeatures",
    "StudentTSVGMM",
    "segment",
    "split_objects",
]

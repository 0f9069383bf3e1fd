"""From images to label maps: classes of a mixture, or connected regions."""

from sklearn_mgmm.segmentation._hierarchy import RegionHierarchy
from sklearn_mgmm.segmentation._mixture_segmenter import MixtureSegmenter
from sklearn_mgmm.segmentation._objects import split_objects
from sklearn_mgmm.segmentation._region_segmenter import RegionSegmenter, segment

__all__ = [
    "MixtureSegmenter",
    "RegionHierarchy",
    "RegionSegmenter",
    "segment",
    "split_objects",
]

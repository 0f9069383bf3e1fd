"""
Cut one hierarchy many times
============================

All of an image's segmentations are nested. Build the hierarchy once, view it as a map
of boundary strength, and cut it at any scale.
"""

import matplotlib.pyplot as plt
from skimage.data import coffee

from sklearn_mgmm import RegionSegmenter
from sklearn_mgmm.plot import plot_regions

photo = coffee()
hierarchy = RegionSegmenter().hierarchy(photo)

_, axes = plt.subplots(2, 2, figsize=(9, 6.6), layout="constrained")
first, *others = axes.flat
first.imshow(hierarchy.boundary_strength(), cmap="gray_r")
first.set(title="Boundary strength", xticks=[], yticks=[])
for ax, scale in zip(others, [0.2, 1, 5], strict=True):
    labels = hierarchy.cut(scale=scale)
    plot_regions(photo, labels, ax=ax)
    ax.set_title(f"scale={scale}: {labels.max() + 1} regions")
plt.show()

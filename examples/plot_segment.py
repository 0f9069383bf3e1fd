"""
Segment a photograph
====================

``segment`` finds connected, object-like regions, and their number. The two models
beneath it answer other questions: the tree covers the picture with Gaussians in
position and colour, and the spatial model sorts its pixels into classes of colour.
"""

import matplotlib.pyplot as plt
from skimage.data import astronaut

from sklearn_mgmm import MGMMTree, MixtureSegmenter, StudentTSVGMM, segment
from sklearn_mgmm.plot import plot_regions

photo = astronaut()
regions = segment(photo)
(leaves,) = MixtureSegmenter(MGMMTree(max_leaf_nodes=32, random_state=0)).predict(
    [photo]
)
(classes,) = MixtureSegmenter(StudentTSVGMM(5, random_state=0)).predict([photo])

_, axes = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
axes[0].imshow(photo)
plot_regions(photo, regions, ax=axes[1])
plot_regions(photo, leaves, tint=0.8, borders=False, ax=axes[2])
plot_regions(photo, classes, tint=0.8, borders=False, ax=axes[3])
titles = ["Photograph", "segment", "MGMMTree, 32 leaves", "StudentTSVGMM, 5 classes"]
for ax, title in zip(axes, titles, strict=True):
    ax.set_title(title)
    ax.set_axis_off()
plt.show()

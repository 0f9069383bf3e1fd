"""
Segment a photograph
====================

``segment`` finds connected, object-like regions, and their number. The two models
beneath it answer other questions: the tree covers the picture with Gaussians in
position and colour, and the spatial model sorts its pixels into classes of colour.
Those two are painted in the mean colour of each label.
"""

import matplotlib.pyplot as plt
from skimage.color import label2rgb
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
for ax, labels in zip(axes[2:], [leaves, classes], strict=True):
    ax.imshow(label2rgb(labels, photo, kind="avg", bg_label=-1))
titles = ["Photograph", "segment", "MGMMTree, 32 leaves", "StudentTSVGMM, 5 classes"]
for ax, title in zip(axes, titles, strict=True):
    ax.set_title(title)
    ax.set_axis_off()
plt.show()

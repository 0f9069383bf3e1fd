"""
Cut out objects with scribbles
==============================

A few strokes say which objects are wanted. The hierarchy is built once, so a further
stroke corrects the result in milliseconds.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import coffee
from skimage.draw import line
from skimage.morphology import dilation

from sklearn_mgmm import RegionSegmenter
from sklearn_mgmm.plot import plot_regions

TABLE, CUP, SAUCER, SPOON = range(4)
FIRST = [
    (TABLE, (20, 30, 380, 30)),
    (TABLE, (20, 560, 380, 520)),
    (CUP, (110, 185, 110, 395)),
    (CUP, (30, 290, 285, 290)),
    (SAUCER, (180, 110, 350, 250)),
    (SAUCER, (150, 450, 310, 430)),
]
MORE = [
    (SPOON, (305, 350, 255, 372)),
    (SPOON, (110, 412, 75, 412)),
    (CUP, (245, 235, 290, 212)),  # its handle
    (TABLE, (393, 170, 365, 150)),  # the saucer's shadow
    (TABLE, (393, 330, 370, 410)),
]

photo = coffee()
hierarchy = RegionSegmenter().hierarchy(photo)
seeds = np.full(photo.shape[:2], -1)

_, axes = plt.subplots(1, 2, figsize=(10, 3.7), layout="constrained")
for ax, strokes in zip(axes, [FIRST, MORE], strict=True):
    for label, ends in strokes:
        seeds[line(*ends)] = label
    labels = hierarchy.cut(seeds=seeds)
    plot_regions(photo, labels, ax=ax)
    thick = np.ma.masked_less(dilation(seeds, np.ones((5, 5))), 0)
    ax.imshow(thick, cmap="tab10", vmin=0, vmax=10, interpolation="nearest")
    ax.set_title(f"{labels.max() + 1} labels")
plt.show()

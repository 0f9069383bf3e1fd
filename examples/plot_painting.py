"""
Painting the vessels of a retina
================================

Vessels have no colour of their own: they are thin, and darker than what lies beside
them. A few strokes teach that, because with seeds the classes are learnt on a bank of
filters. Without seeds, the two classes are merely a light and a dark one.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import retina
from skimage.draw import line

from sklearn_mgmm import MixtureSegmenter, StudentTSVGMM

image = retina()[250:1150:2, 350:1250:2]

# Strokes stand in for a brush: the darkest pixel of each column follows a vessel.
seeds = np.full(image.shape[:2], -1)
green = image[..., 1]
boxes = [
    (25, 55, 45, 125),
    (75, 105, 220, 320),
    (298, 320, 260, 350),
    (85, 125, 80, 150),
]
for top, bottom, left, right in boxes:
    columns = np.arange(left, right)
    seeds[top + green[top:bottom, left:right].argmin(axis=0), columns] = 1
for ends in (
    (225, 120, 225, 235),
    (400, 20, 395, 90),
    (105, 10, 60, 60),
    (5, 170, 50, 180),
    (290, 170, 285, 230),
):
    seeds[line(*ends)] = 0

(painted,) = MixtureSegmenter(StudentTSVGMM()).fit_predict([image], seeds=[seeds])
(unaided,) = MixtureSegmenter(StudentTSVGMM(2)).fit_predict([image])

_, axes = plt.subplots(1, 3, figsize=(12, 4.3), layout="constrained")
axes[0].imshow(image)
for label, color in enumerate(["white", "blue"]):
    axes[0].plot(*np.nonzero(seeds == label)[::-1], ".", color=color, markersize=2)
axes[1].imshow(painted, cmap="gray_r")
axes[2].imshow(unaided, cmap="gray")
for ax, title in zip(axes, ["Strokes", "From them", "Without them"], strict=True):
    ax.set(title=title, xticks=[], yticks=[])
plt.show()

"""
Count and measure cells
=======================

Two classes part the cells from the ground, and ``split_objects`` parts those that
touch. From files, the command line does the same::

    sklearn-mgmm segment cells/ --classes 2 --objects 1 --table --out results
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats.qmc import PoissonDisk
from skimage.color import label2rgb
from skimage.measure import label, regionprops_table

from sklearn_mgmm import MixtureSegmenter, StudentTSVGMM, split_objects

# Sixty simulated cells of several sizes, in heavy noise.
rng = np.random.default_rng(0)
centers = 256 * PoissonDisk(2, radius=0.075, seed=0).random(60)
y, x = np.indices((256, 256))
cells = [np.hypot(y - a, x - b) < rng.uniform(8, 12) for a, b in centers]
image = rng.normal(np.any(cells, axis=0), 0.3)

(classes,) = MixtureSegmenter(StudentTSVGMM(2)).fit_predict([image])
objects = split_objects(classes == 1)
areas = regionprops_table(objects, properties=["area"])["area"]

_, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
axes[0].imshow(image, cmap="gray")
axes[0].set(title=f"{label(classes).max()} clumps", xticks=[], yticks=[])
axes[1].imshow(label2rgb(objects))
axes[1].set(title=f"{objects.max()} objects", xticks=[], yticks=[])
axes[2].hist(areas)
axes[2].set(xlabel="Area, pixels", ylabel="Objects")
plt.show()

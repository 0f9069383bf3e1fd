"""
Reconstruct an image level by level
===================================

One tree, fitted to (x, y, grey), is cut at several depths. Each leaf is a plane of grey
over position. The top row blends the planes by position alone; the bottom row gives
each pixel the plane of its most probable leaf, which keeps the edges.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import camera
from skimage.transform import downscale_local_mean

from sklearn_mgmm import ImageFeatures, MGMMTree

image = downscale_local_mean(camera(), 2)
X = ImageFeatures().fit_transform([image])
tree = MGMMTree(random_state=0).fit(X)

_, axes = plt.subplots(2, 5, figsize=(13, 5.8), layout="constrained")
for column, depth in zip(axes.T, [1, 3, 5, 7, None], strict=True):
    model = tree.cut(max_depth=depth)
    for ax, given in zip(column, ["inputs", "row"], strict=True):
        estimate = model.regress(X, [0, 1], [2], given=given).reshape(image.shape)
        decibels = 10 * np.log10(255**2 / np.mean((estimate - image) ** 2))
        ax.imshow(estimate, cmap="gray", vmin=0, vmax=255)
        ax.set(
            title=f"{model.n_components_} leaves, {decibels:.1f} dB",
            xticks=[],
            yticks=[],
        )
axes[0, 0].set_ylabel("given position")
axes[1, 0].set_ylabel("given the whole row")
plt.show()

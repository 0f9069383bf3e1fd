"""
Layers with affine motion
=========================

A disc rotates over a background that slides. They have one texture, so the disc cannot
be seen in the first frame. With optical flow among its columns, a tree of two leaves
finds both layers, and each leaf's covariance holds its motion. Moving the first frame
by those motions predicts the second.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_mgmm import MGMMTree, MotionFeatures
from sklearn_mgmm.datasets import make_moving_layers
from sklearn_mgmm.motion import leaf_motion, predict_flow, warp_frame
from sklearn_mgmm.plot import plot_regions

pair, _, _ = make_moving_layers(shift=(2, 1), angle=2, random_state=0)
frame = pair[0]
X = MotionFeatures().fit_transform([pair])
tree = MGMMTree(max_leaf_nodes=2, random_state=0).fit(X)

for leaf, matrix in enumerate(leaf_motion(tree)):
    u, v = matrix @ [*tree.means_[leaf, :2], 1]
    angle = np.degrees((matrix[1, 0] - matrix[0, 1]) / 2)
    print(f"Leaf {leaf} moves by ({u:.2f}, {v:.2f}) pixels and turns by {angle:.2f}°")

_, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
for ax in axes:
    ax.imshow(frame, cmap="gray", vmin=0, vmax=1)
    ax.set(xticks=[], yticks=[])
plot_regions(frame, tree.labels_.reshape(frame.shape), ax=axes[1])
grid = np.s_[6::12, 6::12]
y, x = (index[grid] for index in np.indices(frame.shape))
u, v = np.moveaxis(predict_flow(tree, X)[grid], -1, 0)
axes[2].quiver(x, y, u, v, color="yellow", angles="xy", scale_units="xy", scale=0.25)
for ax, title in zip(axes, ["First frame", "Leaves", "Their motion, ×4"], strict=True):
    ax.set_title(title)

_, axes = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
guesses = {"Error of a copy": frame, "Error of warp_frame": warp_frame(tree, X)}
for ax, (title, guess) in zip(axes, guesses.items(), strict=True):
    ax.imshow(abs(guess - pair[1]), cmap="magma", vmin=0, vmax=0.3)
    ax.set(title=title, xticks=[], yticks=[])
plt.show()

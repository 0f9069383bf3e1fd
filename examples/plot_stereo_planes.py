"""
Planes of depth from a stereo pair
==================================

Each leaf of a tree fitted on position, grey level and disparity is a plane. Here 150
of them stand for the depth of a Middlebury scene (Scharstein et al., 2014).
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import stereo_motorcycle

from sklearn_mgmm import MGMMTree, StereoFeatures
from sklearn_mgmm.motion import predict_disparity
from sklearn_mgmm.plot import plot_regions

left, right, truth = stereo_motorcycle()
X = StereoFeatures(color="gray").fit_transform([(left, right)])
tree = MGMMTree(max_leaf_nodes=150, random_state=0).fit(X)

figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
axes[0, 0].imshow(left)
axes[0, 0].set(title="Left image", xticks=[], yticks=[])
plot_regions(left, tree.labels_.reshape(truth.shape), borders=False, ax=axes[0, 1])
axes[0, 1].set_title("Leaves")

disparities = {
    "Matched": X[:, -1].reshape(truth.shape),
    f"{tree.n_components_} planes": predict_disparity(tree, X),
}
for ax, (title, disparity) in zip(axes[1], disparities.items(), strict=True):
    wrong = (np.abs(disparity - truth) > 1)[np.isfinite(truth)].mean()
    picture = ax.imshow(disparity, vmin=5, vmax=60)
    ax.set(title=f"{title}: {wrong:.0%} off by over a pixel", xticks=[], yticks=[])
figure.colorbar(picture, ax=axes[1], label="Disparity, pixels", location="bottom")
plt.show()

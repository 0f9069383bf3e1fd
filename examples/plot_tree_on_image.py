"""
See the tree
============

After Figure 4 of Wilson (2000): each node's ellipse shows where its pixels lie, and a
branch joins it to its parent. The diagram shows the same levels.
"""

import matplotlib.pyplot as plt
from skimage.data import camera

from sklearn_mgmm import ImageFeatures, MGMMTree
from sklearn_mgmm.plot import plot_ellipses, plot_tree

image = camera()[::2, ::2]
X = ImageFeatures().fit_transform([image])
model = MGMMTree(max_depth=3, refine=False, random_state=0).fit(X)
print(model.export_text(feature_names=["x", "y", "grey"]))

_, axes = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
plot_ellipses(model, image, ax=axes[0])
plot_tree(model, ax=axes[1])
plt.show()

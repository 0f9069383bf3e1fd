"""
Find the number of clusters
===========================

A greedy tree must cut through some of these 25 blobs. The search moves the leaves by
EM, and prunes those that no longer pay their cost.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_mgmm import MGMMTree
from sklearn_mgmm.plot import plot_mixture

centers = 6 * np.indices((5, 5)).reshape(2, -1).T
X = centers.repeat(400, axis=0) + np.random.default_rng(0).normal(size=(10_000, 2))

_, axes = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
for ax, refine in zip(axes, [False, True], strict=True):
    model = MGMMTree(refine=refine, random_state=0).fit(X)
    plot_mixture(model, X, ax=ax)
    ax.set(title=f"refine={refine}: {model.n_components_} leaves", aspect="equal")
plt.show()

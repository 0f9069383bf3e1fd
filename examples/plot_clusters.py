"""
Clusters beside HDBSCAN
=======================

Both find clusters of any shape, and their number. With its defaults HDBSCAN leaves some
rows as noise, in black. The wines have 13 columns, of which two are drawn.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.datasets import load_iris, load_wine, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from sklearn_mgmm import MGMMClustering

tables = {
    "Moons": (make_moons(1500, noise=0.09, random_state=0), [0, 1]),
    "Iris": (load_iris(return_X_y=True), [2, 3]),
    "Wine": (load_wine(return_X_y=True), [6, 9]),
}
_, axes = plt.subplots(2, 3, figsize=(11, 7), layout="constrained")
for column, (name, ((X, y), shown)) in zip(axes.T, tables.items(), strict=True):
    models = MGMMClustering(random_state=0), HDBSCAN(copy=True)
    for ax, model in zip(column, models, strict=True):
        labels = model.fit_predict(scale(X))
        colors = np.where(labels[:, None] < 0, [0, 0, 0, 1], plt.cm.tab10(labels % 10))
        ax.scatter(*X[:, shown].T, 10, colors)
        score = adjusted_rand_score(y, labels)
        ax.set_title(f"{name}, {type(model).__name__}: ARI {score:.2f}")
plt.show()

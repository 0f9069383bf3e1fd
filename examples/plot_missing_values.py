"""
Fill missing values in a pipeline
=================================

Three in ten of the iris measurements are hidden. ``MGMMImputer`` fills each gap from
the rest of its row, and the column's mean ignores the species. The titles give the
cross-validated accuracy of a classifier that follows each imputer.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_mgmm import MGMMImputer

X, y = load_iris(return_X_y=True)
hidden = np.random.default_rng(0).random(X.shape) < 0.3
gappy = np.where(hidden, np.nan, X)
is_filled = hidden[:, 2:].any(axis=1)

_, axes = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
for ax, imputer in zip(
    axes, [SimpleImputer(), MGMMImputer(random_state=0)], strict=True
):
    pipeline = make_pipeline(imputer, LogisticRegression(max_iter=1000))
    accuracy = cross_val_score(pipeline, gappy, y).mean()
    petals = imputer.fit_transform(gappy)[:, 2:]
    ax.scatter(*petals.T, 12, np.where(is_filled, "C3", "0.7"))
    ax.set(title=f"{type(imputer).__name__}: {accuracy:.0%}", xlabel="Petal length, cm")
axes[0].set_ylabel("Petal width, cm")
plt.show()

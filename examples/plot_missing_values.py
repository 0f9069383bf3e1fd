"""
Fill missing values
===================

A fifth of the iris measurements are hidden. The tree is fitted to what is left, and
fills each gap from the rest of its row. The column's mean ignores the species.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer

from sklearn_mgmm import MGMMTree

X = load_iris().data
hidden = np.random.default_rng(0).random(X.shape) < 0.2
gappy = np.where(hidden, np.nan, X)
model = MGMMTree(random_state=0).fit(gappy)
guesses = {
    "The column's mean": SimpleImputer().fit_transform(gappy),
    "impute": model.impute(gappy),
    "impute(draw=True)": model.impute(gappy, draw=True),
}

filled = hidden[:, 2:].any(axis=1)
_, axes = plt.subplots(1, 3, figsize=(11, 4), sharey=True, layout="constrained")
for ax, (name, guess) in zip(axes, guesses.items(), strict=True):
    ax.scatter(*X[~filled, 2:].T, 12, "0.7")
    ax.scatter(*guess[filled, 2:].T, 12, "C3")
    error = np.sqrt(np.mean((guess - X)[hidden] ** 2))
    ax.set(title=f"{name}: rms error {error:.2f} cm", xlabel="Petal length, cm")
axes[0].set_ylabel("Petal width, cm")
plt.show()

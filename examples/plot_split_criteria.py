"""
Where each criterion splits
===========================

After Figure 1 of Wilson (2000). Two equal Gaussians differ in mean or in scale, and
the shade is the share of data sets that the tree splits. The Bayes factor pays for
every label, so it misses pairs that overlap. AIC splits soonest, at times even a
single Gaussian (the left edge of each panel). The Minimum Information Criterion
(MIC), the default, lies between them.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_mgmm import MGMMTree

SIZES = [30, 100, 300, 1000, 3000]
DIFFERENCES = {
    "distance between means": [0, 1, 2, 3, 4, 5, 6],
    "ratio of scales": [1, 1.5, 2, 3, 4, 6, 8],
}


def is_split(criterion, kind, amount, size, seed):
    X = np.random.default_rng(seed).normal(size=(size, 2))
    X[::2] = (
        X[::2] * amount if kind == "ratio of scales" else X[::2] + np.array([amount, 0])
    )
    tree = MGMMTree(criterion=criterion, max_depth=1, refine=False, random_state=seed)
    return tree.fit(X).n_components_ == 2


figure, axes = plt.subplots(2, 3, figsize=(11, 6), sharey=True, layout="constrained")
for row, (kind, amounts) in zip(axes, DIFFERENCES.items(), strict=True):
    for ax, criterion in zip(row, ["bayes_factor", "aic", "mic"], strict=True):
        splits = [
            is_split(criterion, kind, amount, size, seed)
            for size in SIZES
            for amount in amounts
            for seed in range(6)
        ]
        shares = np.reshape(splits, (len(SIZES), len(amounts), -1)).mean(axis=2)
        shade = ax.imshow(shares, cmap="gray", vmin=0, vmax=1, origin="lower")
        ax.set(title=criterion, xlabel=kind)
        ax.set_xticks(range(len(amounts)), amounts)
        ax.set_yticks(range(len(SIZES)), SIZES)
    row[0].set_ylabel("rows")
figure.colorbar(shade, ax=axes, label="share split")
plt.show()

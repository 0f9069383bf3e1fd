"""
Find odd rows
=============

Two long, tilted groups, and a few rows that belong to neither. A forest cuts along the
axes, so it doubts the ends of the groups and trusts the rows beside them.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import IsolationForest

from sklearn_mgmm import MGMMOutlierDetector

rng = np.random.default_rng(0)
first = rng.normal(size=(300, 2)) @ [[2, 2], [-0.3, 0.3]]
second = rng.normal(size=(300, 2)) @ [[1.5, -1], [0.2, 0.3]] + [9, 0]
X = np.vstack([first, second, rng.uniform([-6, -6], [14, 6], (20, 2))])

_, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, kind in zip(axes, [MGMMOutlierDetector, IsolationForest], strict=True):
    is_odd = kind(contamination=0.03, random_state=0).fit_predict(X) < 0
    ax.scatter(*X.T, 12, np.where(is_odd, "C3", "0.7"))
    ax.set_title(kind.__name__)
plt.show()

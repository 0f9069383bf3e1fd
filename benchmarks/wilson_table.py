"""Regenerate Table 1 of Wilson (2000): how often the Gibbs sampler mislabels a row.

Usage: python benchmarks/wilson_table.py

The report prints one data set a cell. This averages many. The error is the chance that
a label drawn from the posterior is wrong, under the better matching of the classes.
"""

import numpy as np

from sklearn_mgmm import MGMMTree

N_DATA_SETS = 200
# The second class's offset and standard deviation; the first is standard normal.
CASES = {
    "Means 4 apart": (4, 1),
    "2 apart": (2, 1),
    "Concentric, sd 4": (0, 4),
    "sd 2": (0, 2),
}
PRINTED = {
    (40, 40): (0.0213, 0.212, 0.341, 0.411),
    (40, 20): (0.050, 0.138, 0.273, 0.395),
    (40, 10): (0.018, 0.120, 0.222, 0.378),
    (20, 20): (0.073, 0.20, 0.338, 0.448),
}


def error_rate(sizes, offset, spread, seed):
    truth = np.repeat([0, 1], sizes)
    X = np.random.default_rng(seed).normal(size=(len(truth), 2))
    X[truth == 1] = X[truth == 1] * spread + [offset, 0]
    model = MGMMTree(
        split_penalty=0, max_depth=1, refine=False, n_sweeps=200, random_state=seed
    )
    wrong = abs(model.fit(X).predict_proba(X)[:, 0] - truth).mean()
    return min(wrong, 1 - wrong)


def main():
    print(f"Mean ± sd over {N_DATA_SETS} data sets, then the printed value.\n")
    print(f"| Rows | {' | '.join(CASES)} |\n{'|---' * (len(CASES) + 1)}|")
    for sizes, printed in PRINTED.items():
        cells = []
        for case, value in zip(CASES.values(), printed, strict=True):
            errors = [error_rate(sizes, *case, seed) for seed in range(N_DATA_SETS)]
            cells.append(f"{np.mean(errors):.3f} ± {np.std(errors):.3f} ({value})")
        print(f"| {sizes[0]} + {sizes[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

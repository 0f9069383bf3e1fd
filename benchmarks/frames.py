"""MGMMImputer and MGMMSynthesizer on frames with categories, beside their peers.

Usage: python benchmarks/frames.py DATA [--only PART ...]

DATA holds ``tables/mixed``, as Parquet files.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from motion_stereo import table
from scipy import stats
from sklearn import ensemble, tree
from sklearn.model_selection import cross_val_score

from sklearn_mgmm import MGMMImputer, MGMMSynthesizer, MGMMTree


def frames(data):
    for path in sorted(data.glob("tables/mixed/*.parquet")):
        frame = pd.read_parquet(path).sample(frac=1, random_state=1, ignore_index=True)
        yield frame.astype(dict.fromkeys(frame.select_dtypes(bool), "category"))


def is_category(frame):
    return (frame.dtypes == "category").to_numpy()


def as_codes(frame):
    def numbers(column):
        return (
            column.cat.codes.where(column.notna())
            if column.dtype == "category"
            else column
        )

    return np.column_stack([numbers(column) for _, column in frame.items()]).astype(
        float
    )


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def our_fill(frame):
    imputer = MGMMImputer(random_state=0).set_output(transform="pandas")
    return as_codes(imputer.fit_transform(frame))


def forest_fill(frame):
    """missForest (Stekhoven and Bühlmann 2012): three rounds of forests of 40 trees."""
    X = as_codes(frame)
    gaps = np.isnan(X)
    X = np.where(gaps, np.nanquantile(X, 0.5, axis=0, method="lower"), X)
    for j in np.tile(np.argsort(gaps.sum(axis=0)), 3):
        if is_category(frame)[j]:
            forest = ensemble.RandomForestClassifier(40, min_samples_leaf=2)
        else:
            forest = ensemble.RandomForestRegressor(
                40, min_samples_leaf=5, max_features=0.4
            )
        others, gap = np.delete(X, j, axis=1), gaps[:, j]
        forest.set_params(random_state=0).fit(others[~gap], X[~gap, j])
        X[gap, j] = forest.predict(others[gap])
    return X


def fills(data):
    def scores(fill, frame):
        X, levels = as_codes(frame), is_category(frame)
        hidden = np.random.default_rng(1).random(X.shape) < 0.15
        filled, seconds = timed(fill, frame.mask(hidden))
        errors = pd.DataFrame(filled - X).where(hidden)
        rms = ((errors**2).mean() / np.nanvar(X, axis=0))[~levels] ** 0.5
        return (
            rms.mean(),
            errors.loc[:, levels].abs().clip(upper=1).stack().mean(),
            seconds,
        )

    rows = []
    for name, fill in ("missForest", forest_fill), ("`MGMMImputer`", our_fill):
        found = pd.DataFrame(scores(fill, frame) for frame in frames(data))
        rows.append(
            [
                name,
                f"{found[0].mean():.3f}",
                f"{found[1].mean():.3f}",
                f"{found[2].sum():.0f} s",
            ]
        )
    table(["Fills", "Numbers: rms error in sd", "Categories wrong", "Time"], rows)


def our_sample(frame):
    return as_codes(MGMMSynthesizer(random_state=0).fit(frame).sample(len(frame)))


def tree_sample(frame):
    """Sequential trees (Reiter 2005): each value is a real one of the same leaf."""
    X, rng = as_codes(frame), np.random.default_rng(0)
    drawn = X[rng.integers(len(X), size=len(X))]
    for j in range(1, X.shape[1]):
        make = (
            tree.DecisionTreeClassifier
            if is_category(frame)[j]
            else tree.DecisionTreeRegressor
        )
        model = make(min_samples_leaf=5, random_state=0).fit(X[:, :j], X[:, j])
        donors = pd.Series(X[:, j]).groupby(model.apply(X[:, :j])).agg(list)
        drawn[:, j] = [
            rng.choice(values) for values in donors[model.apply(drawn[:, :j])]
        ]
    return drawn


def samples(data):
    def scores(sample, frame):
        frame = frame.loc[:, frame.isna().mean() < 0.2].dropna()
        train, real = frame[::2], as_codes(frame[1::2])
        drawn, seconds = timed(sample, train)
        judge = ensemble.HistGradientBoostingClassifier(
            max_iter=50, learning_rate=0.2, max_leaf_nodes=12
        )
        y = np.repeat([0, 1], [len(real), len(drawn)])
        auc = cross_val_score(
            judge, np.vstack([real, drawn]), y, cv=2, scoring="roc_auc"
        )
        seen = set(map(tuple, as_codes(train)))
        return auc.mean(), np.mean([tuple(row) in seen for row in drawn]), seconds

    rows = []
    for name, sample in (
        ("Sequential trees", tree_sample),
        ("`MGMMSynthesizer`", our_sample),
    ):
        auc, copied, seconds = np.transpose([scores(sample, f) for f in frames(data)])
        rows.append(
            [
                name,
                f"{auc.mean():.3f}",
                f"{copied.mean():.1%}",
                f"{seconds.sum():.0f} s",
            ]
        )
    table(["Samples", "Told from real rows, AUC", "Rows copied", "Time"], rows)


def coverage(_, n_tables=400, n_draws=10):
    def covers(seed, depends):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 4))
        X[:, 3] += X[:, 0] + X[:, 1] / 2
        chance = 0.6 * stats.norm.cdf(X[:, 0]) if depends else 0.3
        X[rng.random(200) < chance, 3] = np.nan
        imputer = MGMMImputer(sample_posterior=True, random_state=seed).fit(X)
        drawn = np.array([imputer.transform(X)[:, 3] for _ in range(n_draws)])
        within = drawn.var(axis=1, ddof=1).mean() / 200
        between = drawn.mean(axis=1).var(ddof=1) * (1 + 1 / n_draws)
        dof = (n_draws - 1) * (1 + within / between) ** 2
        return abs(drawn.mean()) < stats.t.ppf(0.975, dof) * np.sqrt(within + between)

    table(
        ["30% of a column is missing", "Rubin's 95% interval covers its mean"],
        (
            (name, f"{np.mean([covers(s, depends) for s in range(n_tables)]):.1%}")
            for name, depends in (("At random", False), ("By another column", True))
        ),
    )


def scale(data):
    synthesizer = MGMMSynthesizer(random_state=0)
    source = synthesizer.fit(pd.read_parquet(data / "tables/mixed/adult.parquet"))
    jobs = {
        "`MGMMImputer`, fit and fill": our_fill,
        "`MGMMSynthesizer`, fit and sample": our_sample,
        "`MGMMTree`, fit": MGMMTree(random_state=0).fit,
    }
    rows = {name: [name] for name in jobs}
    for n_rows in 5_000, 50_000, 500_000:
        frame = source.sample(n_rows)
        frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05)
        for name, job in jobs.items():
            tracemalloc.start()
            _, seconds = timed(job, frame)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows[name].append(f"{seconds:.1f} s, {peak / 2**20:.0f} MiB")
    table(["14 columns", "5,000 rows", "50,000", "500,000"], rows.values())


def main():
    parts = {part.__name__: part for part in (fills, samples, coverage, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    our_fill(
        next(frames(arguments.data))[:99].mask(np.eye(99, 9, dtype=bool))
    )  # Compile.
    for name in arguments.only:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()

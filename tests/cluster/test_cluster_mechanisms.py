"""Tables on which one step of the clustering decides, and those steps by themselves."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import adjusted_rand_score as ari

from sklearn_mgmm import MGMMClustering
from sklearn_mgmm._gaussian._density import Whitened
from sklearn_mgmm._gaussian._mixture import FlatMixture
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm.cluster._graph import NeighborGraph, build_graph
from sklearn_mgmm.cluster._valleys import find_valleys

GROUPS = np.arange(600) % 3


def label(X):
    return MGMMClustering(random_state=0).fit_predict(X)


@pytest.mark.parametrize("seed", range(3))
def test_clusters_of_a_few_rounded_values_are_found(seed):
    X = np.random.default_rng(seed).normal(5 * np.eye(3, 2)[GROUPS]).round()
    assert ari(GROUPS, label(X)) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_dummy_columns_that_shift_the_measurements_leave_the_clusters(seed):
    rng = np.random.default_rng(seed)
    flag = rng.integers(2, size=600)
    X = 8 * np.eye(3)[GROUPS] + rng.normal(size=(600, 3)) + 1.3 * flag[:, None]
    assert ari(GROUPS, label(np.c_[X, flag, 1 - flag])) > 0.95


def test_neighbours_overrule_the_leaves_in_many_columns():
    X, y = load_breast_cancer(return_X_y=True)
    models = [MGMMClustering(2, random_state=seed) for seed in range(3)]
    assert np.mean([ari(y, model.fit_predict(X)) for model in models]) > 0.77


def test_a_leaf_that_the_sample_misses_has_rows_in_the_graph():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 2))
    X[:25] += 20
    counts = np.array([49_975.0, 25])
    means = np.array([[0.0, 0], [20, 20]])
    leaves = Gaussians(counts / len(X), means, np.array([np.eye(2)] * 2))
    mixture = FlatMixture(leaves, np.zeros(2, bool))
    graph = build_graph(X, np.ones(len(X)), mixture, counts, rng, one_unit=False)
    assert len(graph.rows) < len(X) / 4
    assert np.sum(graph.rows[:, 0] > graph.rows[:, 0].max() / 2) >= 15


def test_rows_that_a_third_leaf_holds_are_no_valley():
    rows = np.random.default_rng(0).uniform([-6, -2], [6, 2], (3000, 2))
    means = np.array([[-4.0, 0], [0, 0], [4, 0]])
    leaves = Gaussians(np.ones(3) / 3, means, np.array([np.eye(2) * 4 / 3] * 3))

    def valley(rows):
        graph = NeighborGraph(rows, rows, None, None, None, None)
        proba = np.eye(3)[np.digitize(rows[:, 0], [-2, 2])]
        return find_valleys(graph, Whitened.of(leaves), proba, np.ones((3, 3)))[0, 2]

    assert valley(rows) < 0.5 * valley(rows[abs(rows[:, 0]) > 2])

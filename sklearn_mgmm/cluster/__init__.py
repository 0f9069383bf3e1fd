"""Clusters of any shape, from the leaves of a tree."""

from sklearn_mgmm.cluster._estimator import MGMMClustering

__all__ = ["MGMMClustering"]

"""Wilson's multiresolution Gaussian mixture: a tree that finds its own size."""

from sklearn_mgmm.tree._estimator import MGMMTree

__all__ = ["MGMMTree"]

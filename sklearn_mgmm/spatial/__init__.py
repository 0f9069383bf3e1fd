"""The spatially varying mixture of Sfikas, Nikou and Galatsanos (2008)."""

from sklearn_mgmm.spatial._estimator import StudentTSVGMM

__all__ = ["StudentTSVGMM"]

"""Gaussian mixtures for images and tables, compatible with scikit-learn."""

__version__ = "0.1.0"

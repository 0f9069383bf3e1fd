"""Finding the odd rows of a table."""

from sklearn_mgmm.outliers._estimator import MGMMOutlierDetector

__all__ = ["MGMMOutlierDetector"]

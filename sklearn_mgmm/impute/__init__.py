"""Filling the gaps of a table, and drawing new rows like its own."""

from sklearn_mgmm.impute._imputer import MGMMImputer
from sklearn_mgmm.impute._synthesizer import MGMMSynthesizer

__all__ = ["MGMMImputer", "MGMMSynthesizer"]

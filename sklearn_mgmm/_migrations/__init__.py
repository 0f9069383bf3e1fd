"""Format versions of pickled estimators, and the migrations between them."""

from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator

# Format 1 is that of version 0.1.0, which wrote no number.
FORMAT_VERSION = 2

State = dict[str, Any]


class Versioned(BaseEstimator):
    """An estimator whose pickles carry a format version."""

    @staticmethod
    def _from_format_1(state: State) -> State:
        """Return the attributes of a format 1 pickle as they are named now."""
        return state

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, by a "
                "later version of sklearn-mgmm. Upgrade to open it."
            )
        if version == 1:
            state = self._from_format_1(state)
        # A parameter that is newer than the pickle takes its default.
        for name, parameter in signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)
        super().__setstate__(state)

"""The one place that asks for matplotlib."""

from types import ModuleType
from typing import Any


def pyplot() -> ModuleType:
    """Import pyplot, or say how to get it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib. Install it with: pip install 'sklearn-mgmm[plot]'"
        ) from error
    return plt


def get_axes(ax: Any) -> Any:
    """Return the given axes, or those of a new figure."""
    return pyplot().subplots(layout="constrained")[1] if ax is None else ax

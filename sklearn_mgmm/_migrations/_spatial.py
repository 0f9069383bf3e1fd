"""Migrations of ``StudentTSVGMM``."""

import numpy as np

from sklearn_mgmm._migrations import State
from sklearn_mgmm._runtime import Array

# Format 1 left this many empty cells after each line and plane.
_MARGIN = 4


def from_format_1(state: State) -> State:
    """Name the arrays. The model has full covariances, no shading and no hot pixels."""
    if "_classes" not in state:
        return state
    center, scale, variance = state.pop("_columns")
    varying = np.flatnonzero(scale)
    noise = variance[varying] / scale[varying] ** 2
    weights, means, covariances = state["_classes"]
    n_axes = len(state["coords_"])
    del state["_strengths"]

    lattice, radius = None, 0.0
    if state["_lattice"] is not None:
        columns, axes, cells, rows = state["_lattice"]
        levels, steps = map(list, zip(*axes, strict=True))
        lattice = {"columns": columns, "levels": levels, "steps": steps}
        lattice |= {"margin": _MARGIN, "cells": cells, "rows": rows}
        sharp = state["init_params"] == "sharp"
        radius = _radius(state["labels_"][rows], cells) if sharp else 2.0
    flat = {
        "box": np.zeros((2, n_axes)),
        "coefficients": np.zeros((2, len(varying), 0)),
    }
    # White noise keeps about this share of its variance in the blurred differences.
    edge_scale = 0.09 / 3.6 ** (n_axes - 1) * np.einsum("k,kii->", weights, covariances)
    student = state["prior"] == "student"
    return state | {
        "classes_": np.arange(len(weights)),
        "component_labels_": np.arange(len(weights)),
        "covariance_type_": "full",
        "shading_": 0,
        "smoothing_": radius,
        "reach_": 12 if n_axes else 0,
        "_lattice": lattice,
        "_classes": {"weights": weights, "means": means, "covariances": covariances},
        "_projection": {
            "columns": varying,
            "center": center,
            "scale": scale[varying],
            "rotation": np.eye(len(varying)),
            "noise": noise,
        },
        "_inference": {
            "noise": noise,
            "radius": radius,
            "edge_scale": np.full(n_axes, edge_scale + 1e-8 if student else np.inf),
            "degree": 0,
            "test_shading": False,
        },
        "_bounds": np.outer([-np.inf, np.inf], np.ones(len(center))),
        "_fields": [flat] * state["n_images_"],
    }


def _radius(labels: Array, cells: Array) -> float:
    """Return the radius that format 2 gives to labels that change as often along x."""
    changes = (np.diff(labels) != 0)[np.diff(cells) == 1]
    shares = np.bincount(labels) / len(labels)
    if not changes.any():
        return 2.0
    return float(min(0.16 * (1 - shares @ shares) / changes.mean(), 2.0))

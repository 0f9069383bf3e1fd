"""Format versions of pickled estimators, and the migrations between them."""

from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from sklearn_mgmm._runtime import Array

# Format 1 is of version 0.1.0, which wrote no number, 2 of 0.2.0 and 3 of 0.3.0.
FORMAT_VERSION = 4
# The rows assumed for each leaf of a tree that kept no labels to count them by.
_ROWS_PER_LEAF = 100
# Format 1 left this many empty cells after each line and plane of a lattice.
_MARGIN = 4

State = dict[str, Any]


class Versioned(BaseEstimator):
    """An estimator whose pickles carry a format version."""

    @staticmethod
    def _from_format_1(state: State) -> State:
        """Return the attributes of a format 1 pickle as format 2 names them."""
        return state

    @staticmethod
    def _from_format_2(state: State) -> State:
        """Return the attributes of a format 2 pickle as format 3 names them."""
        return state

    @staticmethod
    def _from_format_3(state: State) -> State:
        """Return the attributes of a format 3 pickle as they are named now."""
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
        if version <= 2:
            state = self._from_format_2(state)
        if version <= 3:
            state = self._from_format_3(state)
        # A parameter that is newer than the pickle takes its default.
        for name, parameter in signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)
        super().__setstate__(state)


def tree_from_format_1(state: State) -> State:
    """Format 1 had full covariances, and no prior, outliers or summary of its rows."""
    if "tree_" not in state:
        return state
    constant = state["constant_columns_"]
    variance = state["measurement_variance_"]
    n_rows = len(state.get("labels_", ())) or _ROWS_PER_LEAF * state["n_components_"]
    summary = Bunch(
        counts=n_rows * state["weights_"],
        means=state["means_"],
        covariances=state["covariances_"] * np.outer(~constant, ~constant),
        variance=np.where(constant, np.inf, variance),
        unit=1.0,
        outliers=0.0,
        recent_rows=np.empty((0, len(constant))),
        recent_weights=np.empty(0),
    )
    return {
        **state,
        "covariance_type_": "full",
        "degrees_of_freedom_prior_": 0.0,
        "outlier_weight_": 0.0,
        "_summary": summary,
    }


def tree_from_format_2(state: State) -> State:
    """Keep a fitted density as it was: the mixture of the leaves alone."""
    if state.get("n_components") and state["refine"]:  # It was ignored, and is refused.
        state["split_penalty"] = 1.0
    if "tree_" not in state:
        return state
    return {**state, "backoff": 0.0, "backoff_": 0.0}


def table_from_format_3(state: State) -> State:
    """Every column was read as numbers, Booleans and dates too, and stays so."""
    if "n_features_in_" not in state:
        return state
    n_features = state["n_features_in_"]
    state["_columns"] = {
        "names": list(state.get("feature_names_in_", range(n_features))),
        "kinds": np.full(n_features, "number"),
        "categories": [],
        "library": None,
        "types": [None] * n_features,
        "marker": None,
    }
    return state


def tree_from_format_3(state: State) -> State:
    """The nodes had no probabilities of levels."""
    if "tree_" in state:
        state["tree_"].probability = np.empty((len(state["tree_"].weight), 0))
    return table_from_format_3(state)


def imputer_from_format_3(state: State) -> State:
    """Make an ensemble of the one tree's density, with scores equal to the values."""
    if "estimator_" not in state:
        return state
    state = table_from_format_3(state)
    if isinstance(state["missing_values"], Real):
        state["_columns"]["marker"] = state["missing_values"]
    mixture = state.pop("estimator_")._density().nodes
    margins = []
    for low, high in zip(state["data_min_"], state["data_max_"], strict=True):
        reach = 1e6 * (high - low)  # A row beyond the fitted range was extrapolated.
        ends = np.unique([] if np.isnan(low) else [low - reach, high + reach])
        margins.append(
            {
                "values": ends,
                "counts": np.ones(len(ends)),
                "is_tied": np.zeros(len(ends), bool),
                "scores": ends,
                "step": 0.0,
            }
        )
    member = mixture.gaussians.marginal(mixture.varying)._asdict()
    member["scored"] = np.flatnonzero(~np.isnan(state["data_min_"]))[mixture.varying]
    member["probabilities"] = mixture.levels.table
    state["_ensemble"] = {
        "margins": margins,
        "members": [member],
        "sizes": mixture.levels.sizes,
    }
    return state


def detector_from_format_3(state: State) -> State:
    """Keep each member's node arrays, not its estimator. No column was a flag."""
    if "_members" not in state:
        return state
    for member in state["_members"]:
        model = member["tree"]
        member["tree"] = model.tree_
        member["constant"] = model.constant_columns_
        member["sizes"] = np.empty(0, np.intp)
        member["backoff"] = model.backoff_
    state["_is_flag"] = np.zeros(state["n_features_in_"], bool)
    state["_flag_values"] = np.empty((2, 0))
    return table_from_format_3(state)


def clustering_from_format_2(state: State) -> State:
    """Label by the tree's own leaves, and describe the clusters by them."""
    if "estimator_" not in state:
        return state
    tree = state["estimator_"]
    summary = tree._summary
    sizes = summary.counts * summary.unit
    return state | {
        "_projection": None,
        "_leaves": {
            "weights": tree.weights_,
            "means": tree.means_,
            "covariances": tree.covariances_,
        },
        "_profiles": {
            "sizes": sizes,
            "known": np.outer(sizes, np.ones(state["n_features_in_"])),
            "means": summary.means,
            "variances": summary.covariances.diagonal(axis1=1, axis2=2).clip(0),
        },
    }


def clustering_from_format_3(state: State) -> State:
    """The leaves had no probabilities of levels."""
    if "_leaves" in state:
        state["_levels"] = np.empty((len(state["leaf_clusters_"]), 0))
    return table_from_format_3(state)


def spatial_from_format_1(state: State) -> State:
    """Name the arrays. The model has full covariances, no shading and no hot pixels."""
    if "_classes" not in state:
        return state
    center, scale, variance = state.pop("_columns")
    varying = np.flatnonzero(scale)
    noise = variance[varying] / scale[varying] ** 2
    weights, means, covariances = state["_classes"]
    n_axes = len(state["coords_"])
    del state["_strengths"]

    lattice = None
    radius = 0.0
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
            "radius": radius,
            "edge_scale": np.full(n_axes, edge_scale + 1e-8 if student else np.inf),
            "degree": 0,
        },
        "_bounds": np.outer([-np.inf, np.inf], np.ones(len(center))),
        "_fields": [flat] * state["n_images_"],
    }


def spatial_from_format_2(state: State) -> State:
    """Rename ``init_params``, and keep how other images were labelled.

    Format 2 refitted their exposure wherever it fitted shading, and labelled them by
    the mean field after either algorithm. It kept no edge weights.
    """
    published = state.pop("init_params") == "kmeans"
    shaded = state.get("shading", "auto") != 0 and not published
    if published:  # These were ignored, and are now refused.
        state |= {"shading": "auto", "smoothing": "auto", "spacing": None}
    if "_inference" in state:
        before = state["_inference"]
        shaded = before["degree"] > 0
        state["_edge_weights"] = None
        state["_marks"] = []
        state["_first_classes"] = state["_classes"]
        before["algorithm"] = "mean_field"
    state["algorithm"] = "map_em" if published else "mean_field"
    state["exposure"] = "each" if shaded else "fixed"
    return state


def spatial_from_format_3(state: State) -> State:
    """Keep only the state of the one prior, and reset what ``coords=None`` ignored."""
    if state["coords"] is None:
        state |= {"algorithm": "mean_field", "prior": "student", "exposure": "fixed"}
        state |= {"shading": "auto", "smoothing": "auto", "spacing": None}
    if "_inference" not in state:
        return state
    old = state.pop("_inference")
    old |= {"bounds": state.pop("_bounds"), "start": state.pop("_first_classes")}
    name: str | None
    if not len(state["coords_"]):
        name, fields = None, []
    elif old["algorithm"] == "map_em":
        name, fields = "PublishedPrior", ["start", "student", "tol", "max_iter"]
    elif old.get("owners") is not None:
        name, fields = "SeededPrior", ["radius", "edge_scale", "discriminants"]
    else:
        name, fields = "PottsPrior", ["radius", "edge_scale", "bounds"]
    prior = {field: old[field] for field in fields}
    return state | {"_prior_name": name, "_prior": prior, "_degree": old["degree"]}


def _radius(labels: Array, cells: Array) -> float:
    """Return the radius that format 2 gives to labels that change as often along x."""
    changes = (np.diff(labels) != 0)[np.diff(cells) == 1]
    shares = np.bincount(labels) / len(labels)
    if not changes.any():
        return 2.0
    return float(min(0.16 * (1 - shares @ shares) / changes.mean(), 2.0))


def features_from_format_1(state: State) -> State:
    """Keep the units of a fitted transformer, on which the later steps were fitted.

    Format 1 recorded no range: each image was judged by itself.
    """
    if "feature_names_out_" not in state:
        return state
    has_bands = "band0" in list(state["feature_names_out_"])
    alpha = False if has_bands else None
    return {**state, "data_range": "image", "data_range_": None, "alpha_": alpha}


def stereo_from_format_3(state: State) -> State:
    """Drop a range of disparities that was ignored, and is now refused."""
    if state["disparity"] != "auto":
        state["disparity_range"] = None
    return state

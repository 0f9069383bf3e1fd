"""Stored ImageFeatures, MotionFeatures and StereoFeatures."""

from typing import Any


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Keep the units of a fitted transformer, on which the later steps were fitted.

    Format 1 recorded no range: each image was judged by itself.
    """
    if "feature_names_out_" not in state:
        return state
    has_bands = "band0" in list(state["feature_names_out_"])
    alpha = False if has_bands else None
    return {**state, "data_range": "image", "data_range_": None, "alpha_": alpha}

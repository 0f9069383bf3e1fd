"""The transformers for pairs of images."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from sklearn_mgmm._image._bulk import Pixels
from sklearn_mgmm._migrations import stereo_from_format_3
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._base import PixelTransformer, Source
from sklearn_mgmm.features._pairs import (
    check_pairs,
    measure_disparity,
    measure_flow,
    read_pairs,
)


class MotionFeatures(PixelTransformer):
    """Turn pairs of frames into rows of position, colour, texture, ``u`` and ``v``.

    X is a list of ``(frame, next_frame)``. Each valid pixel of the first frame gives
    a row, as in :class:`ImageFeatures`. The last two columns are its motion in
    pixels, to the right and down, measured to a sixteenth of a pixel.

    Parameters
    ----------
    flow : {"auto", "precomputed"} or callable, default="auto"
        ``"auto"`` is coarse-to-fine TV-L1 flow, with the edges between layers
        sharpened. A function is called as ``flow(frame, next_frame)`` and returns
        ``(u, v)`` in an array of shape (height, width, 2). With
        ``"precomputed"`` each sample is ``(frame, flow)``, and a pixel whose flow is
        masked or not finite gives no row.
    position : bool, default=True
        Whether to begin with ``x`` and ``y``.
    color : {"auto", "lab", "rgb", "gray", "raw"}, default="auto"
        As in :class:`ImageFeatures`.
    texture : str, list of str or None, default=None
        As in :class:`ImageFeatures`.
    smooth : bool, default=False
        As in :class:`ImageFeatures`.
    channel_axis : "auto" or int, default="auto"
        As in :class:`ImageFeatures`.
    data_range : (float, float), float, "image" or None, default=None
        As in :class:`ImageFeatures`.
    alpha : "auto" or bool, default="auto"
        As in :class:`ImageFeatures`.

    Attributes
    ----------
    feature_names_out_ : ndarray of str, of shape (n_columns,)
        The names of the columns. ``transform`` also works without ``fit``.
    data_range_ : ndarray of shape (2,) or (n_bands, 2), or None
        Black and white, as given or as judged from the values. None if each image's
        type gave them, or if no column depends on them.
    alpha_ : bool or None
        Whether a last channel is alpha. None if no image left that in doubt.

    See Also
    --------
    sklearn_mgmm.motion.leaf_motion : The affine motions of a tree fitted on the rows.

    Examples
    --------
    >>> from skimage.data import gravel
    >>> from sklearn_mgmm import MotionFeatures
    >>> frame, next_frame = gravel()[:64, 1:65], gravel()[:64, :64]
    >>> rows = MotionFeatures().fit_transform([(frame, next_frame)])
    >>> round(float(rows[:, -2].mean()), 1)
    1.0
    """

    _measured_names = ("u", "v")

    def __init__(
        self,
        *,
        flow: str | Callable[[Array, Array], Array] = "auto",
        position: bool = True,
        color: str = "auto",
        texture: str | Sequence[str] | None = None,
        smooth: bool = False,
        channel_axis: int | str = "auto",
        data_range: tuple[float, float] | float | str | None = None,
        alpha: bool | str = "auto",
    ) -> None:
        self.flow = flow
        self.position = position
        self.color = color
        self.texture = texture
        self.smooth = smooth
        self.channel_axis = channel_axis
        self.data_range = data_range
        self.alpha = alpha

    def _images(self, X: Any) -> list[Array]:
        return [first for first, _ in check_pairs(X)]

    def _read(self, X: Any, split: Callable[[Any], Pixels]) -> list[Source]:
        _check_source("flow", self.flow)
        return read_pairs(X, self.flow, measure_flow, n_planes=2, split=split)


class StereoFeatures(PixelTransformer):
    """Turn stereo pairs into rows of position, colour, texture and ``disparity``.

    X is a list of rectified ``(left, right)``. Each valid pixel of the left image
    gives a row, as in :class:`ImageFeatures`. The last column is its disparity d:
    the point at ``x`` in the left image is at ``x - d`` in the right one. It is
    measured to a sixteenth of a pixel.

    Parameters
    ----------
    disparity : {"auto", "precomputed"} or callable, default="auto"
        ``"auto"`` matches colours and gradients in windows that stop at edges, and
        gives an occluded pixel the disparity of the surface behind. A function is
        called as ``disparity(left, right)`` and returns an array of shape (height,
        width). With ``"precomputed"`` each sample is ``(left, disparity)``, and a
        pixel whose disparity is masked or not finite gives no row.
    disparity_range : (int, int) or None, default=None
        The least and greatest disparity to try. ``None`` finds them for each pair,
        within half the width either way. Time grows with the size of the range.
        It is refused unless ``disparity`` is ``"auto"``.
    position : bool, default=True
        Whether to begin with ``x`` and ``y``.
    color : {"auto", "lab", "rgb", "gray", "raw"}, default="auto"
        As in :class:`ImageFeatures`.
    texture : str, list of str or None, default=None
        As in :class:`ImageFeatures`.
    smooth : bool, default=False
        As in :class:`ImageFeatures`.
    channel_axis : "auto" or int, default="auto"
        As in :class:`ImageFeatures`.
    data_range : (float, float), float, "image" or None, default=None
        As in :class:`ImageFeatures`.
    alpha : "auto" or bool, default="auto"
        As in :class:`ImageFeatures`.

    Attributes
    ----------
    feature_names_out_ : ndarray of str, of shape (n_columns,)
        The names of the columns. ``transform`` also works without ``fit``.
    data_range_ : ndarray of shape (2,) or (n_bands, 2), or None
        Black and white, as given or as judged from the values. None if each image's
        type gave them, or if no column depends on them.
    alpha_ : bool or None
        Whether a last channel is alpha. None if no image left that in doubt.

    See Also
    --------
    sklearn_mgmm.motion.leaf_planes : The planes of a tree fitted on the rows.

    Examples
    --------
    >>> from skimage.data import gravel
    >>> from sklearn_mgmm import StereoFeatures
    >>> left, right = gravel()[:64, :64], gravel()[:64, 5:69]
    >>> rows = StereoFeatures().fit_transform([(left, right)])
    >>> round(float(rows[:, -1].mean()))
    5
    """

    _measured_names = ("disparity",)
    _from_format_3 = staticmethod(stereo_from_format_3)

    def __init__(
        self,
        *,
        disparity: str | Callable[[Array, Array], Array] = "auto",
        disparity_range: tuple[int, int] | None = None,
        position: bool = True,
        color: str = "auto",
        texture: str | Sequence[str] | None = None,
        smooth: bool = False,
        channel_axis: int | str = "auto",
        data_range: tuple[float, float] | float | str | None = None,
        alpha: bool | str = "auto",
    ) -> None:
        self.disparity = disparity
        self.disparity_range = disparity_range
        self.position = position
        self.color = color
        self.texture = texture
        self.smooth = smooth
        self.channel_axis = channel_axis
        self.data_range = data_range
        self.alpha = alpha

    def _images(self, X: Any) -> list[Array]:
        return [first for first, _ in check_pairs(X)]

    def _read(self, X: Any, split: Callable[[Any], Pixels]) -> list[Source]:
        _check_source("disparity", self.disparity)
        if self.disparity != "auto" and self.disparity_range is not None:
            raise ValueError("Only disparity='auto' can honour disparity_range.")
        measure = partial(measure_disparity, search=_check_range(self.disparity_range))
        return read_pairs(X, self.disparity, measure, n_planes=1, split=split)


def _check_source(name: str, source: Any) -> None:
    is_option = isinstance(source, str) and source in ("auto", "precomputed")
    if not (is_option or callable(source)):
        got = repr(source) if isinstance(source, str) else type(source).__name__
        raise ValueError(
            f"{name} must be 'auto', 'precomputed' or a function; got {got}. To use "
            f"an array, set {name}='precomputed' and pass [(image, {name})]."
        )


def _check_range(search: Any) -> tuple[int, int] | None:
    match search:
        case None:
            return None
        case (Integral() as low, Integral() as high) if int(low) <= int(high):
            return int(low), int(high)
    raise ValueError(
        f"disparity_range must be None or integers (least, greatest); got {search!r}."
    )

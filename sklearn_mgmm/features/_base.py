"""What the transformers share: stacking their rows and naming their columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags

from sklearn_mgmm._image._arrays import (
    ChannelAxis,
    check_alpha,
    judge_alpha,
    split_image,
)
from sklearn_mgmm._image._bulk import Pixels
from sklearn_mgmm._image._color import resolve_color
from sklearn_mgmm._image._range import (
    check_range,
    check_within,
    dtype_range,
    judge_range,
)
from sklearn_mgmm._migrations import Versioned, features_from_format_1
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._table import (
    check_texture,
    column_names,
    empty_table,
    fill_table,
    image_planes,
)


class Source(NamedTuple):
    """An image, the pixels that give a row, and a way to compute any last columns."""

    values: Array
    valid: Array
    measure: Callable[[], Iterable[Array]] = tuple

    @property
    def pixels(self) -> Pixels:
        """The values, and which pixels are valid."""
        return self.values, self.valid


# scikit-learn's own wrapping of the output would give the rows the index of the images.
class PixelTransformer(TransformerMixin, Versioned, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Base of the transformers that give one row a pixel."""

    position: bool
    color: str
    texture: Any
    smooth: bool
    channel_axis: ChannelAxis
    data_range: Any
    alpha: bool | str
    _measured_names: tuple[str, ...] = ()
    _from_format_1 = staticmethod(features_from_format_1)

    @abstractmethod
    def _images(self, X: Any) -> list[Array]:
        """Validate X, and give the image whose pixels are the rows of each sample."""

    def _read(self, X: Any, split: Callable[[Any], Pixels]) -> list[Source]:
        """Split each sample, leaving any slow work to ``Source.measure``."""
        return [Source(*split(image)) for image in self._images(X)]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note how these images are read, so that later ones are read alike.

        Parameters
        ----------
        X : list of length n_samples
            Images, or pairs of images for motion and stereo.
        y : ignored
            Present for use in a pipeline.

        Returns
        -------
        self : object
            This transformer.
        """
        alpha = self._choose_alpha(X, None)
        samples = self._split(X, alpha)
        names = np.array(self._names(samples), dtype=object)
        self.data_range_ = self._choose_range(samples, None)
        self.alpha_ = alpha
        self.feature_names_out_ = names
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Call :meth:`fit`, then :meth:`transform`.

        Parameters
        ----------
        X : list of length n_samples
            Images, or pairs of images for motion and stereo.
        y : ignored
            Present for use in a pipeline.

        Returns
        -------
        rows : ndarray of shape (n_pixels, n_columns)
            The features, as float64.
        """
        return self.fit(X).transform(X)

    def transform(self, X: Any) -> Array:
        """Give one row for each valid pixel, in raster order, sample after sample.

        Parameters
        ----------
        X : list of length n_samples
            Images, or pairs of images for motion and stereo. Sizes may differ.

        Returns
        -------
        rows : ndarray of shape (n_pixels, n_columns)
            The features, as float64.
        """
        return self._wrap(*self._table(X))

    def pixel_masks(self, X: Any) -> list[Array]:
        """Show which pixels give a row, so that results can be put back in place.

        Parameters
        ----------
        X : list of length n_samples
            Images, or pairs of images for motion and stereo.

        Returns
        -------
        masks : list of boolean ndarrays of shape (height, width)
            For one sample, ``image[mask] = results`` undoes the raster order.
        """
        return [sample.valid for sample in self._samples(X)]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Get the names of the columns. They depend on the images given to ``fit``.

        Parameters
        ----------
        input_features : ignored
            Present for use in a pipeline.

        Returns
        -------
        names : ndarray of str, of shape (n_columns,)
            Such as ``x``, ``y``, ``L``, ``a``, ``b``.
        """
        if not hasattr(self, "feature_names_out_"):
            raise NotFittedError(
                "The names of the columns depend on the images, so call fit first."
            )
        return self.feature_names_out_.copy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = True
        return tags

    def _table(self, X: Any) -> tuple[Array, list[str]]:
        """Give the rows as a plain array, and the names of their columns."""
        samples = self._samples(X)
        names = self._names(samples)
        fitted = list(getattr(self, "feature_names_out_", names))
        if names != fitted:
            raise ValueError(
                f"These images give the columns {names}, but {type(self).__name__} "
                f"was fitted on images that give {fitted}."
            )
        judged = self._choose_range(samples, getattr(self, "data_range_", None))
        ends = np.cumsum([np.count_nonzero(sample.valid) for sample in samples])
        table = empty_table(int(ends[-1]), len(names))
        options = {"smooth": self.smooth, **self._columns()}
        for sample, rows in zip(samples, np.split(table, ends[:-1]), strict=True):
            if len(rows):
                data_range = self._range_of(sample, judged)
                planes = image_planes(
                    sample.values, sample.valid, data_range, **options
                )
                fill_table(rows, [*planes, *sample.measure()], sample.valid)
        return table, names

    def _wrap(self, table: Array, names: Any) -> Array:
        """Put rows in the container that ``set_output`` asked for."""
        wrapper = FunctionTransformer(feature_names_out=lambda *_: names)
        config = getattr(self, "_sklearn_output_config", None)
        if config:
            wrapper.set_output(**config)
        return wrapper.transform(table)

    def _samples(self, X: Any) -> list[Source]:
        return self._split(X, self._choose_alpha(X, getattr(self, "alpha_", None)))

    def _split(self, X: Any, alpha: bool | None) -> list[Source]:
        split = partial(split_image, channel_axis=self.channel_axis, alpha=bool(alpha))
        return self._read(X, split)

    def _choose_alpha(self, X: Any, fitted: bool | None) -> bool | None:
        alpha = check_alpha(self.alpha)
        if isinstance(alpha, bool):
            return alpha
        if self.color == "raw":
            return False
        if fitted is not None:
            return fitted
        return judge_alpha(self._images(X), self.channel_axis)

    def _choose_range(self, samples: list[Source], fitted: Array | None) -> Any:
        """Give the range of the images whose type gives none, or None if not needed."""
        if isinstance(self.data_range, str) and self.data_range == "image":
            return None
        if self.data_range is not None:
            return np.array(check_range(self.data_range))
        images = [s.pixels for s in samples if dtype_range(s.values) is None]
        if not images or not self._needs_range(samples[0]):
            return None
        as_color = self._converts(samples[0])
        if fitted is None:
            return judge_range(images, as_color=as_color, sensor=False)
        if as_color and images[0][0].shape[-1] == 3:
            check_within(images, fitted)
        return fitted

    def _range_of(self, sample: Source, chosen: Array | None) -> Any:
        if self.data_range is None:
            return dtype_range(sample.values) or chosen
        if chosen is None and self._needs_range(sample):
            as_color = self._converts(sample)
            return judge_range([sample.pixels], as_color=as_color, sensor=True)
        return chosen

    def _converts(self, sample: Source) -> bool:
        return resolve_color(sample.values.shape[-1], self.color) != "raw"

    def _needs_range(self, sample: Source) -> bool:
        return bool(self._converts(sample) or self.texture or self.smooth)

    def _columns(self) -> dict[str, Any]:
        for name in ("position", "smooth"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        texture = check_texture(self.texture)
        return {"position": self.position, "color": self.color, "texture": texture}

    def _names(self, samples: list[Source]) -> list[str]:
        first, *others = (column_names(s.values, **self._columns()) for s in samples)
        for index, names in enumerate(others, start=1):
            if names != first:
                raise ValueError(
                    f"Sample 0 gives the columns {first}, but sample {index} gives "
                    f"{names}. To mix grey and colour images, set color='lab'."
                )
        return [*first, *self._measured_names]

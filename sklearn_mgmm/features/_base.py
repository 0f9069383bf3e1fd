"""What the transformers share: stacking their rows and naming their columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from sklearn_mgmm._migrations import Versioned
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._table import (
    check_texture,
    column_names,
    empty_table,
    fill_table,
    image_planes,
)


class Sample(NamedTuple):
    """An image, the pixels that give a row, and a way to compute any last columns."""

    values: Array
    valid: Array
    measure: Callable[[], Iterable[Array]] = tuple


class PixelTransformer(TransformerMixin, Versioned, ABC):
    """Base of the transformers that give one row a pixel."""

    position: bool
    color: str
    texture: Any
    smooth: bool
    _measured_names: tuple[str, ...] = ()

    @abstractmethod
    def _read(self, X: Any) -> list[Sample]:
        """Validate X, leaving any slow work to ``Sample.measure``."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the input and note the names of its columns. Nothing is learnt.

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
        self.feature_names_out_ = np.array(self._names(self._read(X)), dtype=object)
        return self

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
        samples = self._read(X)
        names = self._names(samples)
        fitted = list(getattr(self, "feature_names_out_", names))
        if names != fitted:
            raise ValueError(
                f"These images give the columns {names}, but {type(self).__name__} "
                f"was fitted on images that give {fitted}."
            )
        ends = np.cumsum([np.count_nonzero(sample.valid) for sample in samples])
        table = empty_table(int(ends[-1]), len(names))
        for sample, rows in zip(samples, np.split(table, ends[:-1]), strict=True):
            if len(rows):
                planes = image_planes(
                    sample.values, sample.valid, smooth=self.smooth, **self._columns()
                )
                fill_table(rows, [*planes, *sample.measure()], sample.valid)
        return table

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
        return [sample.valid for sample in self._read(X)]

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

    def _columns(self) -> dict[str, Any]:
        for name in ("position", "smooth"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        texture = check_texture(self.texture)
        return {"position": self.position, "color": self.color, "texture": texture}

    def _names(self, samples: list[Sample]) -> list[str]:
        first, *others = (column_names(s.values, **self._columns()) for s in samples)
        for index, names in enumerate(others, start=1):
            if names != first:
                raise ValueError(
                    f"Sample 0 gives the columns {first}, but sample {index} gives "
                    f"{names}. To mix grey and colour images, set color='lab'."
                )
        return [*first, *self._measured_names]

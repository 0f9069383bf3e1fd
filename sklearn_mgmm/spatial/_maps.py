"""A fitted model's labels, proportions and edge weights, as images."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from sklearn_mgmm._grid import Lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._em import edge_weights


class MapsMixin:
    """The methods of ``StudentTSVGMM`` that give images.

    An image spans the smallest box that holds its fitted pixels. Its axes are the
    position columns in reverse: (y, x), or (z, y, x).
    """

    proportions_: Array
    beta_: Array
    nu_: Array
    _lattice: tuple | None

    def to_image(self, values: ArrayLike, image: int = 0) -> Array:
        """Lay out one value, or one vector, for each fitted row as an image.

        Parameters
        ----------
        values : array-like of shape (n_samples, ...)
            In the order of the rows given to ``fit``; ``labels_``, for example.
        image : int, default=0
            Which of the fitted images.

        Returns
        -------
        picture : ndarray of shape ([depth,] height, width, ...)
            The smallest box that holds the fitted pixels. Where there is none, or
            ``values`` is masked, it has -1 for integers and NaN for floats.
        """
        lattice, values = self._lattice_with(image), np.ma.asarray(values)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"values must be real numbers; got dtype {values.dtype}.")
        if values.shape[:1] != lattice.rows.shape:
            raise ValueError(
                f"values has shape {values.shape}, but the model was fitted on "
                f"{len(lattice.rows)} rows."
            )
        chosen = values[lattice.rows[lattice.image(image)]]
        if chosen.dtype.kind == "f":
            return lattice.paint(np.ma.filled(chosen, np.nan), image, np.nan)
        return lattice.paint(np.ma.filled(chosen.astype(np.int64), -1), image, -1)

    def proportion_maps(self, image: int = 0) -> Array:
        """Return the fitted proportions as one image for each class.

        Parameters
        ----------
        image : int, default=0
            Which of the fitted images.

        Returns
        -------
        maps : ndarray of shape (n_components, [depth,] height, width)
            They add up to 1 over the classes, and are NaN where there is no pixel.
        """
        check_is_fitted(self)
        return np.moveaxis(self.to_image(self.proportions_, image), -1, 0)

    def edge_maps(self, image: int = 0) -> Array:
        """Return the U maps: how firmly each pixel is tied to the next along each axis.

        The weight u is near 0 on the border of a class and above 1 where its
        proportion is flat. Under the Gaussian prior it is 1 everywhere.

        Parameters
        ----------
        image : int, default=0
            Which of the fitted images.

        Returns
        -------
        u : ndarray of shape (n_components, n_axes, [depth,] height, width)
            ``u[k, 0, y, x]`` ties class k at (x, y) to (x + 1, y), and ``u[k, 1]``
            ties it to (x, y + 1). It is NaN where either pixel is missing.
        """
        maps = self.proportion_maps(image)
        u = np.empty((*self.beta_.shape, *maps.shape[1:]), np.float32)
        for k, d in np.ndindex(self.beta_.shape):
            differences = np.diff(maps[k], axis=-1 - d, append=np.nan)
            u[k, d] = edge_weights(differences, self.beta_[k, d], self.nu_[k, d])
        return u

    def _lattice_with(self, image: int) -> Lattice:
        check_is_fitted(self)
        if self._lattice is None:
            raise ValueError("The model was fitted without a lattice: it has no image.")
        lattice = Lattice(*self._lattice)
        check_scalar(image, "image", Integral, min_val=0, max_val=lattice.n_images - 1)
        return lattice

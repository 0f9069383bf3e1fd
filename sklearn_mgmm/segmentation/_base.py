"""What the segmenters share: the loop over images, and the score."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from sklearn_mgmm._migrations import Versioned
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.metrics import get_scorer


class Segmenter(Versioned, ABC):
    """Base of the estimators that give a label map for each image."""

    n_jobs: int | None
    verbose: int

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    # Under metadata routing, weights for the score need no word on fit.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    @abstractmethod
    def _check_samples(self, X: Any) -> list[Any]:
        """Validate X and return it as a list."""

    @abstractmethod
    def _label(self, sample: Any) -> Array:
        """Return the label map of one sample."""

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Check the parameters and the images. Nothing is learnt.

        Parameters
        ----------
        X : list of length n_images
            The images. Pass a single one as ``[image]``.
        y : ignored
            Present for use in a search.
        sample_weight : ignored
            A search passes it here as well as to ``score``, which weights by image.

        Returns
        -------
        self : object
            This segmenter.
        """
        self._validate_params()
        self._check_samples(X)
        return self

    def predict(self, X: Any) -> list[Array]:
        """Label each image. No call to ``fit`` is needed.

        Parameters
        ----------
        X : list of length n_images
            The images. Their sizes may differ.

        Returns
        -------
        maps : list of ndarrays of shape (height, width)
            Labels from 0, and -1 where an image is masked.
        """
        self._validate_params()
        return self._map(self._label, self._check_samples(X))

    def fit_predict(self, X: Any, y: Any = None) -> list[Array]:
        """Label each image, as :meth:`predict` does.

        Parameters
        ----------
        X : list of length n_images
            The images.
        y : ignored
            Present for use in a pipeline.

        Returns
        -------
        maps : list of ndarrays of shape (height, width)
            Labels from 0, and -1 where an image is masked.
        """
        return self.predict(X)

    def score(
        self, X: Any, y: Sequence[Any], sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean Rand index against reference maps.

        Parameters
        ----------
        X : list of length n_images
            The images.
        y : list of length n_images
            For each image, one label map or a list of several.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image in the mean.

        Returns
        -------
        score : float
            From 0 to 1. Higher is better.
        """
        return get_scorer("rand_index")(self, X, y, sample_weight)

    def _map(self, function: Callable[..., Array], *columns: list[Any]) -> list[Array]:
        """Call a function on each image, and on anything else given for each."""
        rows = list(zip(*columns, strict=True))
        parallel = Parallel(self.n_jobs if len(rows) > 1 else 1)
        progress = tqdm(rows, unit="image", disable=not self.verbose)
        return parallel(delayed(function)(*row) for row in progress)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = True
        return tags

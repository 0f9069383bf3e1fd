"""The scikit-learn estimator of the spatially varying mixture."""

import warnings
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mgmm._gaussian._columns import Columns
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice
from sklearn_mgmm._migrations import Versioned
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._validation import check_weights, plain_array
from sklearn_mgmm.spatial._em import Prior, Stopping
from sklearn_mgmm.spatial._fit import Settings, fit_model
from sklearn_mgmm.spatial._input import check_size, choose_lattice, feature_columns
from sklearn_mgmm.spatial._lookup import Fitted
from sklearn_mgmm.spatial._maps import MapsMixin
from sklearn_mgmm.spatial._predict import (
    Inference,
    draw_pixels,
    label_rows,
    row_proportions,
    weigh_rows,
)

_DTYPES = [np.float64, np.float32]


class StudentTSVGMM(MapsMixin, DensityMixin, Versioned):
    """Gaussian mixture whose proportions vary smoothly over an image, except at edges.

    A row of X is a pixel: its position, then its features. Each pixel has its own
    mixing proportions, and their differences between neighbours follow a Student-t
    distribution (Sfikas, Nikou and Galatsanos, CVPR 2008). How much to smooth is
    learnt from the data. The density is that of the features given the position.

    X may hold a 2-D or 3-D image with any mask, or several in raster order, one after
    another. Its rows times the number of classes may not exceed 2**29.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Number of classes, at most 256. ``"auto"`` adds classes while they help to
        predict hidden pixels. On photographs that usually reaches ``max_components``.
    prior : {"student", "gaussian"}, default="student"
        Distribution of the differences. ``"gaussian"`` smooths across edges too.
    coords : "auto", list of int or str, or None, default="auto"
        The one to three columns that hold positions. ``"auto"`` takes those named x,
        y and z, or else the first two or three, and warns if they are no lattice.
        Any per-column scaler may have been applied. None fits an ordinary mixture.
    max_components : int, default=10
        The most classes that ``n_components="auto"`` tries.
    init_params : {"sharp", "kmeans"}, default="sharp"
        How the proportions start: from the votes of the surrounding pixels, or as in
        the paper from k-means on the features, which is much less accurate.
    tol : float, default=1e-2
        EM stops when the objective gains less than this for each pixel, class and
        neighbour. An ordinary mixture stops at a tenth of this for each row.
    max_iter : int, default=200
        The most iterations of EM.
    n_jobs : int, default=None
        Number of threads. None is 1 and -1 is all. The result does not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds the first guesses, and ``sample``.
    verbose : int, default=0
        If positive, print the objective at each iteration.

    Attributes
    ----------
    n_components_ : int
        Number of classes. They are in increasing order of their first feature's mean.
    coords_ : ndarray of shape (n_axes,)
        The position columns, x first; empty for an ordinary mixture.
    n_images_ : int
        Number of images in X; 0 for an ordinary mixture.
    weights_ : ndarray of shape (n_components,)
        Each class's share of the pixels.
    means_ : ndarray of shape (n_components, n_features_in - n_axes)
        Means of the columns that are not positions.
    covariances_ : ndarray of shape (n_components, n_features_in - n_axes, \
n_features_in - n_axes)
        Their covariances.
    proportions_ : ndarray of float32, shape (n_samples, n_components)
        The mixing proportions of each row; see :meth:`proportion_maps`.
    beta_ : ndarray of shape (n_components, n_axes)
        Squared scale of the differences of proportions.
    nu_ : ndarray of shape (n_components, n_axes)
        Their degrees of freedom; infinite under the Gaussian prior.
    labels_ : ndarray of shape (n_samples,)
        The class of each row; see :meth:`to_image`.
    objective_history_ : ndarray of shape (n_iter + 1,)
        Log-likelihood plus log-prior per pixel, at the start and after each iteration.
    n_iter_ : int
        Number of iterations of EM.
    converged_ : bool
        Whether ``tol`` was reached.
    n_features_in_ : int
        Number of columns of X, positions included.
    feature_names_in_ : ndarray of shape (n_features_in,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn_mgmm import ImageFeatures, StudentTSVGMM
    >>> from sklearn_mgmm.datasets import make_phantom
    >>> image, truth = make_phantom(n_classes=3, random_state=0)
    >>> X = ImageFeatures().fit_transform([image])
    >>> model = StudentTSVGMM(random_state=0).fit(X)
    >>> model.n_components_
    3
    >>> bool((model.to_image(model.labels_) == truth).mean() > 0.98)
    True
    """

    _parameter_constraints: ClassVar[dict] = {
        "n_components": [
            Interval(Integral, 1, 256, closed="both"),
            StrOptions({"auto"}),
        ],
        "prior": [StrOptions({"student", "gaussian"})],
        "coords": [StrOptions({"auto"}), "array-like", None],
        "max_components": [Interval(Integral, 1, 256, closed="both")],
        "init_params": [StrOptions({"sharp", "kmeans"})],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        prior: str = "student",
        coords: ArrayLike | None = "auto",
        max_components: int = 10,
        init_params: str = "sharp",
        tol: float = 1e-2,
        max_iter: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.prior = prior
        self.coords = coords
        self.max_components = max_components
        self.init_params = init_params
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the classes, and the proportions of every pixel.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels, as ``ImageFeatures`` gives them.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        self : StudentTSVGMM
            The fitted model.
        """
        self._validate_params()
        table = validate_data(self, plain_array(X), dtype=_DTYPES)
        given = None if isinstance(self.n_components, str) else int(self.n_components)
        check_size(len(table), given or self.max_components)
        names = getattr(self, "feature_names_in_", None)
        lattice = choose_lattice(table, self.coords, names)
        settings = Settings(
            n_components=given,
            max_components=int(self.max_components),
            student=self.prior == "student",
            sharp=self.init_params == "sharp",
            stopping=Stopping(self.tol, self.max_iter, bool(self.verbose)),
            seed=draw_seed(self.random_state),
            n_jobs=self.n_jobs,
        )
        model = fit_model(table, lattice, settings)

        classes, prior, self.objective_history_, self.converged_ = model.solution
        self.weights_, self.means_, self.covariances_ = model.columns.restore(classes)
        self.beta_, self.nu_ = prior
        self.proportions_, self.labels_ = model.proportions.T, model.labels
        self.n_components_ = len(self.weights_)
        self.n_iter_ = len(self.objective_history_) - 1
        self.coords_ = np.empty(0, np.intp) if lattice is None else lattice.columns
        self.n_images_ = 0 if lattice is None else lattice.n_images
        self._lattice = None if lattice is None else tuple(lattice)
        self._classes, self._columns = tuple(classes), tuple(model.columns)
        self._strengths, self._prints = model.strengths, model.prints
        if not self.converged_:
            warnings.warn(
                f"EM did not converge in {self.max_iter} iterations. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: ArrayLike, y: object = None) -> Array:
        """Fit the model and return ``labels_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The most probable class of each row.
        """
        return self.fit(X).labels_.copy()

    def predict(self, X: ArrayLike) -> Array:
        """Label pixels of the fitted image, or of other images.

        X is part of the fitted image unless it puts other values at a fitted
        position. A fitted pixel then has its fitted proportions, and a held-out one
        those of its fitted neighbours, or far from any ``weights_``. The proportions
        of another image are inferred afresh, with the classes fixed.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The most probable class of each row.
        """
        return label_rows(*self._prepare(X, scoring=False), self.n_jobs)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posterior of the classes, with proportions as in :meth:`predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_components)
            Probabilities; each row adds up to 1.
        """
        return weigh_rows(*self._prepare(X, scoring=False), self.n_jobs, proba=True)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-density of each row's features, given its position.

        In another image, a pixel's proportions are inferred without its own value,
        so scores of different models compare fairly. Constant columns are ignored.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            In nats, and in the units of X.
        """
        scores = weigh_rows(*self._prepare(X, scoring=True), self.n_jobs, proba=False)
        columns = Columns(*self._columns)
        return scores - np.log(columns.scale[columns.varying]).sum()

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean of :meth:`score_samples`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.
        y : ignored
            Present for scikit-learn's conventions.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows in the mean.

        Returns
        -------
        score : float
            The mean log-density.
        """
        scores = self.score_samples(X)
        weights = check_weights(sample_weight, len(scores))
        return float(np.average(scores, weights=weights))

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[Array, Array]:
        """Draw fitted positions with replacement, and a class and features at each.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState instance or None, default=None
            The seed. None uses the model's own ``random_state``.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features_in)
            Rows in random order, positions included.
        labels : ndarray of shape (n_samples,)
            The class that each was drawn from.
        """
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        seed = draw_seed(self.random_state if random_state is None else random_state)
        rng = np.random.default_rng(seed)
        lattice = None if self._lattice is None else Lattice(*self._lattice)
        positions, labels = draw_pixels(self.proportions_, lattice, n_samples, rng)
        columns = Columns(*self._columns)
        features = feature_columns(self.n_features_in_, self.coords_)
        drawn = Gaussians(*self._classes).draw(labels, rng)
        X = np.empty((n_samples, self.n_features_in_))
        X[:, self.coords_], X[:, features] = positions, columns.center
        X[:, features[columns.varying]] += drawn * columns.scale[columns.varying]
        return X, labels

    def _prepare(
        self, X: ArrayLike, *, scoring: bool
    ) -> tuple[Array, Gaussians, Array]:
        """Return the standardised features and classes, and the proportions."""
        check_is_fitted(self)
        table = validate_data(self, plain_array(X), dtype=_DTYPES, reset=False)
        columns, classes = Columns(*self._columns), Gaussians(*self._classes)
        features = feature_columns(self.n_features_in_, self.coords_)
        with np.errstate(over="ignore"):  # an absurd row gets the lowest density
            Z = columns.standardize(table[:, features])
        if self._lattice is None:
            shape = (self.n_components_, len(Z))
            return Z, classes, np.broadcast_to(self.weights_[:, None], shape)
        check_size(len(Z), self.n_components_)
        fitted = Fitted(
            Lattice(*self._lattice), self._prints, self.proportions_.T, classes
        )
        inference = Inference(
            classes,
            columns.noise,
            self._strengths,
            Prior(self.beta_, self.nu_),
            Stopping(self.tol, self.max_iter),
            self.n_jobs,
        )
        infer = inference.for_scores if scoring else inference.for_labels
        return Z, classes, row_proportions(table, Z, fitted, infer)

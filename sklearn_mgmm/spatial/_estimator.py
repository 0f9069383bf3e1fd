"""The scikit-learn estimator of the spatially varying mixture."""

import copy
import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite, check_scalar
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, NotALatticeError
from sklearn_mgmm._migrations import (
    Versioned,
    spatial_from_format_1,
    spatial_from_format_2,
    spatial_from_format_3,
)
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._validation import check_table, check_weights
from sklearn_mgmm.spatial import _input, _maps
from sklearn_mgmm.spatial._draw import draw_rows
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._fit import (
    Fit,
    Pixels,
    fit_map_em,
    fit_mean_field,
    fit_seeds,
    fit_table,
)
from sklearn_mgmm.spatial._graph import build_graph
from sklearn_mgmm.spatial._lookup import FittedPixels
from sklearn_mgmm.spatial._map_em import EdgePrior
from sklearn_mgmm.spatial._mixture import Mixture, Posterior
from sklearn_mgmm.spatial._potts import reach
from sklearn_mgmm.spatial._predict import Predictor
from sklearn_mgmm.spatial._priors import PRIORS, SeededPrior
from sklearn_mgmm.spatial._shading import MAX_DEGREE, USUAL_DEGREE, Shading
from sklearn_mgmm.spatial._supervised import Marks


class StudentTSVGMM(DensityMixin, Versioned):
    """Gaussian mixture whose proportions vary smoothly over an image, except at edges.

    A row of X is a pixel: its position, then its features. A pixel's mixing
    proportions follow the classes of its neighbours, by a Potts prior in the
    mean-field approximation. Student-t weights on the edges, after Sfikas, Nikou and
    Galatsanos (CVPR 2008), stop that smoothing at borders. The number of classes, the
    smoothing and any uneven light are learnt from the data. The density is that of the
    features given the position.

    X may hold a 2-D or 3-D image with any mask, or several in raster order, one after
    another. Its rows times the number of classes may not exceed 2**29.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Number of classes, at most 256. ``"auto"`` takes the most that are distinct
        once the image is denoised. With seeds, it is the number of Gaussians that
        their classes share, at least one each, and ``"auto"`` gives each class three.
    algorithm : {"mean_field", "map_em"}, default="mean_field"
        ``"map_em"`` is the algorithm of Sfikas et al. as published, for comparison:
        MAP-EM on the proportions, from k-means. It has no shading, and refuses
        ``smoothing``, ``spacing``, ``exposure="each"`` and seeds.
    exposure : {"fixed", "each"}, default="fixed"
        ``"fixed"`` takes the values of every image as they are. ``"each"`` gives every
        image a gain and an offset of its own, in ``fit`` and in ``predict``. Use it if
        only the light differs: it would turn an unstained sample into a stained one.
    covariance_type : {"auto", "full", "tied", "diag"}, default="auto"
        A free matrix for each class, one matrix for all, or a diagonal matrix for
        each. ``"auto"`` draws the matrices of classes with distinct means towards each
        other, so that no class takes every blurred border. With seeds it ties them.
    shading : "auto", bool or int, default="auto"
        Degree, at most 6, of the polynomial gain and offset that describe uneven
        light; True is 2. ``"auto"`` keeps degree 2 in the images where it pays, and
        fits none with seeds. False or 0 takes the light to be even.
    smoothing : "auto" or float, default="auto"
        Radius of a pixel's neighbourhood, in pixels of the finest axis; the coupling
        grows with it. ``"auto"`` chooses it from the size of the regions.
        With 0 each pixel is labelled by itself.
    spacing : array-like of shape (n_axes,), default=None
        The lengths of a voxel, in the order of the image's axes: (y, x) or (z, y, x).
        Only their ratios matter. It may be set anew to label another image.
    prior : {"student", "gaussian"}, default="student"
        Distribution of the differences between neighbours. ``"gaussian"`` gives all
        edges one weight, and so smooths across borders too.
    coords : "auto", list of int or str, or None, default="auto"
        The one to three columns that hold positions. ``"auto"`` takes those named x,
        y and z, or else the first two or three, and warns if they are no lattice.
        Any per-column scaler may have been applied. None fits an ordinary mixture,
        and refuses seeds and the parameters from ``algorithm`` to ``prior``, apart from
        ``covariance_type``.
    max_components : int, default=10
        The most classes that ``n_components="auto"`` tries.
    tol : float, default=1e-2
        EM stops when an iteration moves the objective by less than this many nats a
        pixel.
    max_iter : int, default=1000
        The most iterations of EM.
    n_jobs : int, default=None
        Number of threads. None is 1 and -1 is all. The result does not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds ``sample``, the k-means of ``"map_em"`` and an ordinary mixture. The
        default fit draws no random numbers.
    verbose : int, default=0
        If positive, print the objective at each iteration.

    Attributes
    ----------
    n_components_ : int
        Number of Gaussians. Without seeds, they are in increasing order of their first
        feature's mean.
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of :meth:`predict_proba`: those of the
        seeds, or without seeds one for each Gaussian.
    component_labels_ : ndarray of shape (n_components,)
        The label of each Gaussian. With seeds, several may share one.
    covariance_type_ : str
        The type that was used.
    shading_ : int
        The degree of the fitted shading, or 0 if it is flat; see :meth:`shading_map`.
    smoothing_ : float
        The radius that was used.
    reach_ : int
        The overlap in pixels that blocks of an image need; see :meth:`adapt`.
    coords_ : ndarray of shape (n_axes,)
        The position columns, x first; empty for an ordinary mixture.
    n_images_ : int
        Number of images in X; 0 for an ordinary mixture.
    weights_ : ndarray of shape (n_components,)
        Each Gaussian's share of the pixels.
    means_ : ndarray of shape (n_components, n_features_in - n_axes)
        Means of the columns that are not positions, under the mean light.
    covariances_ : ndarray of shape (n_components, n_features_in - n_axes, \
n_features_in - n_axes)
        Their covariances.
    proportions_ : ndarray of float32, shape (n_samples, n_components)
        The mixing proportions of each row; see :meth:`proportion_maps`.
    beta_ : ndarray of shape (n_components, n_axes)
        Squared scale of the differences across edges; see :meth:`edge_maps`. They are
        differences of the blurred, scaled features, and β is infinite if the prior
        ignores them. Under ``"map_em"`` they are differences of the proportions.
    nu_ : ndarray of shape (n_components, n_axes)
        Their degrees of freedom; infinite under the Gaussian prior.
    labels_ : ndarray of shape (n_samples,)
        The class of each row; see :meth:`to_image`.
    objective_history_ : ndarray of shape (n_iter + 1,)
        The objective per pixel, at the start and after each iteration of EM. With seeds
        there is no EM, and this holds one NaN.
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
            Interval(Integral, 1, _input.MAX_CLASSES, closed="both"),
            StrOptions({"auto"}),
        ],
        "algorithm": [StrOptions({"mean_field", "map_em"})],
        "exposure": [StrOptions({"fixed", "each"})],
        "covariance_type": [StrOptions({"auto", "full", "tied", "diag"})],
        "shading": [
            StrOptions({"auto"}),
            "boolean",
            Interval(Integral, 0, MAX_DEGREE, closed="both"),
        ],
        "smoothing": [StrOptions({"auto"}), Interval(Real, 0, 1000, closed="both")],
        "spacing": ["array-like", None],
        "prior": [StrOptions({"student", "gaussian"})],
        "coords": [StrOptions({"auto"}), "array-like", None],
        "max_components": [Interval(Integral, 1, _input.MAX_CLASSES, closed="both")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _from_format_1 = staticmethod(spatial_from_format_1)
    _from_format_2 = staticmethod(spatial_from_format_2)
    _from_format_3 = staticmethod(spatial_from_format_3)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        algorithm: str = "mean_field",
        exposure: str = "fixed",
        covariance_type: str = "auto",
        shading: str | int = "auto",
        smoothing: str | float = "auto",
        spacing: ArrayLike | None = None,
        prior: str = "student",
        coords: ArrayLike | None = "auto",
        max_components: int = 10,
        tol: float = 1e-2,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.exposure = exposure
        self.covariance_type = covariance_type
        self.shading = shading
        self.smoothing = smoothing
        self.spacing = spacing
        self.prior = prior
        self.coords = coords
        self.max_components = max_components
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, y: object = None, seeds: ArrayLike | None = None
    ) -> Self:
        """Fit the classes, and the proportions of every pixel.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels, as ``ImageFeatures`` gives them.
        y : ignored
            Present for scikit-learn's conventions.
        seeds : array-like of int, of shape (n_samples,), default=None
            A label from 0 for the rows whose class is known, and -1 for the others. The
            classes are then learnt from those rows, best with ``texture="filters"``. An
            unmasked image's seeds may keep its shape.

        Returns
        -------
        self : StudentTSVGMM
            The fitted model.
        """
        self._validate_params()
        self._refuse_what_is_ignored(seeds)
        table = self._read(X, reset=True)
        options = self._options()
        _input.check_size(len(table), options.n_components or options.max_components)
        names = getattr(self, "feature_names_in_", None)
        lattice = _input.choose_lattice(table, self.coords, names)
        if lattice is None:
            if seeds is not None:
                raise ValueError("seeds needs pixel positions in X.")
            self._store(fit_table(table, options), None)
            self._store_no_pixels()
            return self

        spacing = _input.read_spacing(self.spacing, len(lattice.columns))
        graph = build_graph(lattice.cells, lattice, spacing)
        labels = None
        degree = options.degree
        if self.algorithm == "map_em":
            degree = 0
            fit, pixels = fit_map_em(table, graph, options)
        elif seeds is None:
            fit, pixels = fit_mean_field(table, graph, options)
        else:
            labels, marks = _input.read_seeds(seeds, lattice, options.n_components)
            # Uneven light is fitted only on request: filters and strokes follow it.
            degree = 0 if options.optional_shading else degree
            fit, pixels = fit_seeds(
                table, graph, marks, options._replace(degree=degree)
            )
        self._store(fit, labels)
        self._store_pixels(pixels, lattice, degree)
        if not self.converged_:
            warnings.warn(
                f"EM did not converge in {self.max_iter} iterations. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(
        self, X: ArrayLike, y: object = None, seeds: ArrayLike | None = None
    ) -> Array:
        """Fit the model and return ``labels_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.
        y : ignored
            Present for scikit-learn's conventions.
        seeds : array-like of int, of shape (n_samples,), default=None
            As in :meth:`fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The most probable class of each row.
        """
        return self.fit(X, seeds=seeds).labels_.copy()

    def adapt(self, X: ArrayLike) -> Self:
        """Return a copy for one large image, whose blocks can be labelled separately.

        The copy has that image's exposure and shading, and holds them fixed. It keeps
        no fitted pixels but any seeds on that image, so it is small, and has no maps.
        Blocks that overlap by ``reach_`` join without seams.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A sample of the image's rows, best as patches spread over all of it. Here
            and in the blocks, positions are those in the whole image.

        Returns
        -------
        model : StudentTSVGMM
            A model for ``predict``, ``predict_proba`` and ``score``.
        """
        table = self._check_rows(X)
        adapted = copy.copy(self)
        if len(self.coords_):
            try:
                field, marks = self._predictor().adapt(table)
            except NotALatticeError as reason:
                raise ValueError(f"X must come from one image, but {reason}.") from None
            adapted._store_shading([field])
            adapted._marks = [each._asdict() for each in marks]
        adapted._lattice = None
        adapted._edge_weights = None
        adapted.n_images_ = 0
        for name in "_prints", "proportions_", "labels_":
            setattr(adapted, name, getattr(self, name)[:0].copy())
        return adapted

    def predict(self, X: ArrayLike) -> Array:
        """Label pixels of the fitted image, or of other images.

        X is part of the fitted image if it stays within its bounds and puts no other
        values at a fitted position. Fitted pixels then keep their proportions, and the
        others are smoothed with them. Any other image is inferred afresh, shading
        included, with the classes and the smoothing fixed; see also ``exposure``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The most probable class of each row.
        """
        posterior, _ = self._posterior(self._check_rows(X), scoring=False)
        return self.classes_[posterior.labels()]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posterior of the classes, with proportions as in :meth:`predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Positions and features of pixels.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Probabilities of ``classes_``; each row adds up to 1.
        """
        posterior, _ = self._posterior(self._check_rows(X), scoring=False)
        return posterior.proba()

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-density of each row's features, given its position.

        The proportions of a pixel that was not fitted are inferred without its value,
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
        table = self._check_rows(X)
        posterior, log_jacobians = self._posterior(table, scoring=True)
        features = np.delete(table, self.coords_, axis=1)
        rest = posterior.mixture.projection.log_density_of_rest(features)
        return posterior.log_density() + log_jacobians + rest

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
        if len(self.coords_):
            self._lattice_with(0)  # It refuses an adapted model, which has no pixels.
        X = np.empty((n_samples, self.n_features_in_))
        columns = _input.feature_columns(self.n_features_in_, self.coords_)
        X[:, self.coords_], X[:, columns], drawn = draw_rows(
            self._mixture(),
            self._memory(),
            [Shading(**field) for field in self._fields],
            n_samples,
            np.random.default_rng(seed),
        )
        return X, self.component_labels_[drawn]

    def to_image(
        self, values: ArrayLike, image: int = 0, *, shape: _maps.Shape = None
    ) -> Array:
        """Lay out one value, or one vector, for each fitted row as an image.

        Parameters
        ----------
        values : array-like of shape (n_samples, ...)
            In the order of the rows given to ``fit``; ``labels_``, for example.
        image : int, default=0
            Which of the fitted images.
        shape : tuple of int, default=None
            The image's full shape, without channels, into which the positions are
            indices. By default, the smallest box that holds the fitted pixels.

        Returns
        -------
        picture : ndarray of shape ([depth,] height, width, ...)
            Its axes are the position columns in reverse. Where there is no pixel, or
            ``values`` is masked, it has -1 for integers and NaN for floats.
        """
        return _maps.paint_rows(self._lattice_with(image), values, image, shape)

    def proportion_maps(self, image: int = 0, *, shape: _maps.Shape = None) -> Array:
        """Return the fitted proportions as one image for each class.

        Parameters
        ----------
        image : int, default=0
            Which of the fitted images.
        shape : tuple of int, default=None
            As in :meth:`to_image`.

        Returns
        -------
        maps : ndarray of shape (n_components, [depth,] height, width)
            They add up to 1 over the classes, and are NaN where there is no pixel.
        """
        check_is_fitted(self)
        return np.moveaxis(self.to_image(self.proportions_, image, shape=shape), -1, 0)

    def edge_maps(self, image: int = 0, *, shape: _maps.Shape = None) -> Array:
        """Return the U maps: how firmly each pixel is tied to the next along each axis.

        These are the weights that the fit used: near 0 on a border, above 1 in a flat
        region, and 1 everywhere under the Gaussian prior. By default they come from
        the features, so all classes share them. Under ``"map_em"`` each class has its
        own, from its proportions.

        Parameters
        ----------
        image : int, default=0
            Which of the fitted images.
        shape : tuple of int, default=None
            As in :meth:`to_image`.

        Returns
        -------
        u : ndarray of shape (n_components, n_axes, [depth,] height, width)
            ``u[k, 0, y, x]`` ties class k at (x, y) to (x + 1, y), and ``u[k, 1]``
            ties it to (x, y + 1). It is NaN where either pixel is missing.
        """
        lattice = self._lattice_with(image)
        if self._edge_weights is None:
            maps = self.proportion_maps(image, shape=shape)
            return _maps.u_maps(maps, EdgePrior(self.beta_, self.nu_))
        # The fit scales the weights to 1 in a flat region, and the paper does not.
        flat = np.float32(1 + 1 / self.nu_)
        maps = _maps.paint_edges(lattice, self._edge_weights, image, shape)
        return np.einsum("kd,d...->kd...", flat, maps)

    def shading_map(
        self, image: int = 0, *, component: int = -1, shape: _maps.Shape = None
    ) -> Array:
        """Return the fitted shading: the mean of one Gaussian at each position.

        Parameters
        ----------
        image : int, default=0
            Which of the fitted images.
        component : int, default=-1
            Which Gaussian. The last is the brightest, where uneven gain shows most.
        shape : tuple of int, default=None
            As in :meth:`to_image`.

        Returns
        -------
        means : ndarray of shape ([depth,] height, width, n_features_in - n_axes)
            In the units of X, and NaN where there is no pixel. With no shading it is
            ``means_[component]`` everywhere.
        """
        lattice = self._lattice_with(image)
        n = self.n_components_
        check_scalar(component, "component", Integral, min_val=-n, max_val=n - 1)
        projection, classes, _ = self._mixture()
        field = Shading(**self._fields[image])
        levels = classes.means[component]
        return _maps.paint_shading(lattice, field, projection, levels, image, shape)

    def _refuse_what_is_ignored(self, seeds: ArrayLike | None) -> None:
        is_set = {
            "shading": self.shading not in ("auto", 0),
            "smoothing": self.smoothing != "auto",
            "spacing": self.spacing is not None,
            "exposure": self.exposure != "fixed",
            "seeds": seeds is not None,
        }
        if self.coords is None:
            fit = "coords=None"
            is_set["smoothing"] = self.smoothing not in ("auto", 0)
            is_set["algorithm"] = self.algorithm != "mean_field"
            is_set["prior"] = self.prior != "student"
        elif self.algorithm == "map_em":
            fit = 'algorithm="map_em"'
        else:
            return
        refused = " or ".join(filter(is_set.get, is_set))
        if refused:
            raise ValueError(
                f"{fit} cannot honour {refused}. Leave that at its default, or drop "
                f"{fit}."
            )

    def _options(self) -> _input.Options:
        def unless_auto(value: Any, kind: type) -> Any:
            return None if isinstance(value, str) else kind(value)

        if isinstance(self.shading, str | bool | np.bool_):
            degree = USUAL_DEGREE if self.shading else 0
        else:
            degree = int(self.shading)
        return _input.Options(
            n_components=unless_auto(self.n_components, int),
            max_components=int(self.max_components),
            covariance_type=self.covariance_type,
            degree=degree,
            optional_shading=isinstance(self.shading, str),
            refit_exposure=self.exposure == "each",
            radius=unless_auto(self.smoothing, float),
            student=self.prior == "student",
            tol=self.tol,
            max_iter=self.max_iter,
            verbose=bool(self.verbose),
            random_state=self.random_state,
            n_jobs=self.n_jobs,
        )

    def _store(self, fit: Fit, labels: Array | None) -> None:
        """Keep what every fit has, as named arrays and numbers."""
        projection, classes, owners = fit.posterior.mixture
        self.weights_, self.means_, self.covariances_ = projection.restore(classes)
        self.n_components_ = len(owners)
        self.covariance_type_ = fit.covariance_type
        self.classes_ = owners if labels is None else labels
        self.component_labels_ = self.classes_[owners]
        self.proportions_ = np.asarray(fit.posterior.proportions.T, np.float32)
        self.labels_ = self.classes_[fit.posterior.labels()]
        self.objective_history_ = fit.history
        self.n_iter_ = fit.n_iter
        self.converged_ = fit.converged
        self._classes = classes._asdict()
        self._projection = projection._asdict()

    def _store_pixels(self, pixels: Pixels, lattice: Lattice, degree: int) -> None:
        self.coords_ = lattice.columns
        self.n_images_ = lattice.n_images
        self.smoothing_ = getattr(pixels.prior, "radius", 0.0)
        self.reach_ = reach(self.smoothing_)
        self.beta_, self.nu_ = pixels.edges
        self._prior_name: str | None = type(pixels.prior).__name__
        self._prior = pixels.prior._asdict()
        self._lattice: dict[str, Any] | None = lattice._asdict()
        self._marks = [each._asdict() for each in pixels.marks]
        self._prints = pixels.fingerprints
        self._edge_weights = None if pixels.u is None else pixels.u.astype(np.float16)
        self._degree = degree
        self._store_shading(pixels.fields)
        # From the order of the cells to that of the rows, a map at a time.
        for row in self.labels_, *self.proportions_.T:
            row[lattice.rows] = row.copy()

    def _store_no_pixels(self) -> None:
        self.coords_ = np.empty(0, np.intp)
        self.n_images_ = self.reach_ = self.shading_ = self._degree = 0
        self.smoothing_ = 0.0
        self.beta_ = self.nu_ = np.empty((self.n_components_, 0))
        self._prior_name = self._lattice = self._edge_weights = None
        self._prior = {}
        self._marks = []
        self._fields: list[dict[str, Any]] = []
        self._prints = np.empty(0, np.float32)

    def _store_shading(self, fields: list[Shading]) -> None:
        self._fields = [field._asdict() for field in fields]
        shaded = any(field.coefficients[..., 1:].any() for field in fields)
        self.shading_ = self._degree if shaded else 0

    def _mixture(self) -> Mixture:
        owners = np.searchsorted(self.classes_, self.component_labels_)
        return Mixture(
            Projection(**self._projection), Gaussians(**self._classes), owners
        )

    def _memory(self) -> FittedPixels | None:
        if self._lattice is None:
            return None
        return FittedPixels(Lattice(**self._lattice), self._prints, self.proportions_.T)

    def _predictor(self) -> Predictor:
        self._validate_params()  # exposure, spacing and n_jobs may be set after a fit
        return Predictor(
            mixture=self._mixture(),
            prior=PRIORS[self._prior_name](**self._prior),
            coords=self.coords_,
            fields=[Shading(**field) for field in self._fields],
            marks=[Marks(**each) for each in self._marks],
            memory=self._memory(),
            spacing=_input.read_spacing(self.spacing, len(self.coords_)),
            options=self._options()._replace(degree=self._degree),
        )

    def _posterior(self, X: Array, *, scoring: bool) -> tuple[Posterior, Array | float]:
        """Return that of some rows, and the log-Jacobians (n_rows,) of their light."""
        mixture = self._mixture()
        if not len(self.coords_):
            values = mixture.projection.apply(X)
            weights = mixture.global_weights(len(X))
            return Posterior(mixture, values, weights, self.n_jobs), 0.0
        predictor = self._predictor()
        values, proportions, log_jacobians = predictor.prepare(X, scoring=scoring)
        is_seeded = isinstance(predictor.prior, SeededPrior)
        posterior = Posterior(mixture, values, proportions, self.n_jobs, is_seeded)
        return posterior, log_jacobians

    def _read(self, X: ArrayLike, *, reset: bool) -> Array:
        table = check_table(X, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        assert_all_finite(table, input_name="X")
        return table

    def _check_rows(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        table = self._read(X, reset=False)
        if len(self.coords_):
            _input.check_size(len(table), self.n_components_)
        return table

    def _lattice_with(self, image: int) -> Lattice:
        check_is_fitted(self)
        if self._lattice is None:
            raise ValueError(
                "The model has no image: it was fitted without a lattice, or adapted."
            )
        lattice = Lattice(**self._lattice)
        check_scalar(image, "image", Integral, min_val=0, max_val=lattice.n_images - 1)
        return lattice

"""Applying a fitted model to rows: of a fitted image, or of another one."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, NotALatticeError, read_lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import PROBE_SIZE, SAMPLE_SIZE, scattered_sample
from sklearn_mgmm._validation import warn_user
from sklearn_mgmm.spatial._classes import FLOOR, sum_by_owner
from sklearn_mgmm.spatial._em import LitSample, mean_field_em
from sklearn_mgmm.spatial._graph import Graph, build_graph, denoise
from sklearn_mgmm.spatial._hot_pixels import fix_labels, replace_hot_pixels
from sklearn_mgmm.spatial._input import Options, feature_columns
from sklearn_mgmm.spatial._lookup import FittedPixels, fingerprint
from sklearn_mgmm.spatial._mixture import Mixture
from sklearn_mgmm.spatial._priors import PottsPrior, Prior, PublishedPrior, SeededPrior
from sklearn_mgmm.spatial._shading import Shading, no_shading
from sklearn_mgmm.spatial._supervised import Marks

# An image is far from the classes if half its pixels are this many standard deviations
# from all of them. A class counts as at least a tenth as wide as the fitted image.
_FAR = 4.0
_LEAST_VARIANCE = 0.01


class Rows(NamedTuple):
    """Pixels that are ready for the classes."""

    values: Array  # (n_dimensions, n_pixels), without shading
    proportions: Array  # (n_components, n_pixels)
    log_jacobians: Array  # (n_pixels,), of the shading

    def put(self, pixels: Array, part: "Rows") -> None:
        """Overwrite some of the pixels."""
        self.values[:, pixels] = part.values
        self.proportions[:, pixels] = part.proportions
        self.log_jacobians[pixels] = part.log_jacobians


class Predictor(NamedTuple):
    """A model with its fitted images. If adapted, it has one field and no memory."""

    mixture: Mixture
    prior: Prior
    coords: Array
    fields: list[Shading]
    marks: list[Marks]
    memory: FittedPixels | None
    spacing: Array
    options: Options

    def features(self, X: Array) -> Array:
        """Return a copy (n_rows, n_features) of the columns that are not positions."""
        return X.take(feature_columns(X.shape[1], self.coords), axis=1)

    def prepare(self, X: Array, *, scoring: bool) -> Rows:
        """Find the values and the proportions of the rows X (n_rows, n_columns).

        For ``scoring``, the proportions of a row that was not fitted ignore its value.
        """
        values = self._values(X)
        try:
            lattice = read_lattice(X, self.coords)
        except NotALatticeError as reason:
            found = self._part_of_fit(X, values, 0, scoring)
            if found is not None:
                return found
            warn_user(
                f"X is not part of a fitted image, and not another image: {reason}. "
                "Its rows get the global weights, as in an ordinary mixture."
            )
            return Rows(values, self.mixture.global_weights(len(X)), np.zeros(len(X)))
        out = self._blank(values)
        for number in range(lattice.n_images):
            stretch = lattice.image(number)
            rows = lattice.rows[stretch]
            part = X.take(rows, axis=0)
            found = self._part_of_fit(part, values.take(rows, axis=1), number, scoring)
            if found is None:
                graph = build_graph(lattice.cells[stretch], lattice, self.spacing)
                found = self._new_image(part, graph, scoring)
            out.put(rows, found)
        return out

    def adapt(self, X: Array) -> tuple[Shading, list[Marks]]:
        """Return the field of the one image that X samples, and any marks on it."""
        lattice = read_lattice(X, self.coords)
        if lattice.n_images > 1:
            raise NotALatticeError("positions repeat")
        probe = X[scattered_sample(len(X), PROBE_SIZE)]
        if self._recognise(probe, self._values(probe), 0) is not None:
            recognised = self._recognise(X, self._values(X), 0)
            if recognised is not None:
                image, _ = recognised
                return self.fields[image], self.marks[image : image + 1]
        if not (self.options.degree or self.options.refit_exposure):
            return self._flat_field(self._values(probe)), []
        graph = build_graph(lattice.cells, lattice, self.spacing)
        values, _ = self._clean(X[lattice.rows], graph)
        return self._fit_field(values, graph), []

    def _blank(self, values: Array) -> Rows:
        """Make room for the results of some values (n_dimensions, n_rows)."""
        shape = (len(self.mixture.owners), values.shape[1])
        return Rows(values, np.empty(shape, np.float32), np.empty(shape[1]))

    def _values(self, X: Array) -> Array:
        """Turn rows (n_rows, n_columns) into values (n_dimensions, n_rows)."""
        return self.mixture.projection.apply(self.features(X))

    def _flat_field(self, values: Array) -> Shading:
        """Take an image as it is, but warn if it is far from the classes."""
        _warn_if_far(values, self.mixture.classes)
        return no_shading(len(self.coords), len(values))

    def _clean(self, X: Array, graph: Graph) -> tuple[Array, Array]:
        """Return repaired values (n_dimensions, n_rows), and hot pixels (n_hot,)."""
        features = self.features(X)
        hot = np.empty(0, np.intp)
        if isinstance(self.prior, PottsPrior):
            hot, _ = replace_hot_pixels(features, self.prior.bounds, graph)
        return self.mixture.projection.apply(features), hot

    def _fit_field(self, values: Array, graph: Graph) -> Shading:
        """Fit the shading of one image, and its exposure if that may differ.

        ``values`` has the shape (n_dimensions, n_pixels).
        """
        options = self.options
        if not (options.degree or options.refit_exposure):
            return self._flat_field(values)
        projection, classes, _ = self.mixture
        image = LitSample(values, graph, SAMPLE_SIZE, options)
        if options.refit_exposure:
            image.expose(classes, projection.black)
        else:
            _warn_if_far(image.denoised_survey(), classes)
        if options.degree:
            assert not isinstance(self.prior, PublishedPrior)
            radius = self.prior.radius
            mean_field_em(
                [image], classes, projection.noise, radius, options, learn_classes=False
            )
        return image.field

    def _new_image(self, X: Array, graph: Graph, scoring: bool) -> Rows:
        """Infer an image by itself. Its rows are in order of cell."""
        clean, hot = self._clean(X, graph)
        if scoring:
            return self._cross_validated(X, clean, graph)
        n_jobs = self.options.n_jobs
        field = self._fit_field(clean, graph) if self.memory else self.fields[0]
        log_jacobians = field.remove(clean, X[:, self.coords])
        nats: Array | float = 0.0
        # An adapted model keeps the marks of its one image.
        if isinstance(self.prior, SeededPrior) and self.marks and not self.memory:
            guide = denoise(self.prior.discriminants @ clean, graph, n_jobs)
            n_labels = self.mixture.owners.max() + 1
            nats = self.marks[0].log_prior(X[:, self.coords], guide, n_labels, n_jobs)
        proportions, _ = self.prior.infer(
            self.mixture, clean, graph, n_jobs, None, nats
        )
        fix_labels(proportions, hot)
        return Rows(clean, proportions, log_jacobians)

    def _cross_validated(self, X: Array, clean: Array, graph: Graph) -> Rows:
        """Infer each colour of a checkerboard from the other's ``clean`` values."""
        values = self._values(X)
        out = self._blank(values)
        positions = X[:, self.coords]
        black = graph.checkerboard()
        for hidden in black, ~black:
            field = self.fields[0]
            if self.memory and not hidden.all():
                field = self._fit_field(clean[:, ~hidden], graph.take(~hidden))
            even = clean.copy()
            field.remove(even, positions)
            proportions, _ = self.prior.infer(
                self.mixture, even, graph, self.options.n_jobs, seen=~hidden
            )
            own = values[:, hidden]
            log_jacobians = field.remove(own, positions[hidden])
            out.put(hidden, Rows(own, proportions[:, hidden], log_jacobians))
        return out

    def _recognise(
        self, X: Array, values: Array, guess: int
    ) -> tuple[int, Array] | None:
        """Return the fitted image that holds the rows, and their cells (n_rows,)."""
        if self.memory is None:
            return None
        cells = self.memory.lattice.locate(X)
        if cells is None:
            return None
        image = self.memory.find_image(cells, fingerprint(values), guess)
        return None if image is None else (image, cells)

    def _part_of_fit(
        self, X: Array, values: Array, guess: int, scoring: bool
    ) -> Rows | None:
        """Look up fitted pixels, and infer the others among them.

        If the rows are part of a fitted image, ``values`` is corrected in place.
        """
        recognised = self._recognise(X, values, guess)
        if self.memory is None or recognised is None:
            return None
        image, cells = recognised
        lattice = self.memory.lattice
        cells += image * lattice.strides[-1]
        log_jacobians = self.fields[image].remove(values, X[:, self.coords])
        places = lattice.find(cells)
        proportions = self.memory.proportions_at(places)
        new = places < 0
        if new.any():
            fitted = lattice.image(image)
            proportions[:, new] = self._fill_in(
                lattice,
                lattice.cells[fitted],
                self.memory.proportions_at(fitted),
                cells[new],
                values[:, new],
                scoring,
            )
        return Rows(values, proportions, log_jacobians)

    def _fill_in(
        self,
        lattice: Lattice,
        fitted_cells: Array,
        fitted_proportions: Array,
        cells: Array,
        values: Array,
        scoring: bool,
    ) -> Array:
        """Infer the proportions in empty cells of a fitted image.

        ``fitted_proportions`` is (n_components, n_fitted). The new ``cells`` (n_new,)
        have ``values`` (n_dimensions, n_new), and the result is (n_components, n_new).
        """
        graph = build_graph(np.union1d(fitted_cells, cells), lattice, self.spacing)
        places = graph.cells.searchsorted(cells)
        all_values = np.zeros((len(values), len(graph.cells)))
        all_values[:, places] = values
        is_new = np.zeros(len(graph.cells), bool)
        is_new[places] = True
        # The values of the fitted pixels are not kept, so their proportions stand in.
        prior = self.prior
        if isinstance(prior, SeededPrior):
            fitted_proportions = sum_by_owner(fitted_proportions, self.mixture.owners)
        nats = np.zeros((len(fitted_proportions), len(is_new)), np.float32)
        nats[:, ~is_new] = np.log(fitted_proportions + FLOOR)
        if not isinstance(prior, PublishedPrior):
            # The new pixels alone are too sparse to show the edges.
            prior = prior._replace(edge_scale=prior.edge_scale + np.inf)

        def proportions(seen: Array) -> Array:
            found, _ = prior.infer(
                self.mixture, all_values, graph, self.options.n_jobs, seen, nats
            )
            return found[:, places]

        if not scoring:
            return proportions(is_new)
        black = graph.checkerboard()
        return np.where(
            black[places], proportions(is_new & ~black), proportions(is_new & black)
        )


def _warn_if_far(values: Array, classes: Gaussians) -> None:
    """Warn of values (n_dimensions, n_pixels) that no class explains."""
    if not len(values):
        return
    points = values[:, scattered_sample(values.shape[1], PROBE_SIZE)]
    whiteners, _ = whiten(classes.covariances + _LEAST_VARIANCE * np.eye(len(points)))
    whitened = whiteners @ (points - classes.means[..., None])
    distance = np.median(np.sqrt((whitened**2).mean(axis=1).min(axis=0)))
    if distance > _FAR:
        warn_user(
            f"Most pixels of an image lie over {distance:.0f} standard deviations from "
            "every class. Bring it to the scale of the fitted image or, if only the "
            'light differs, set exposure="each".'
        )

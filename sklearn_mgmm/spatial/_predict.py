"""Applying a fitted model to rows: of a fitted image, or of another one."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, NotALatticeError, read_lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import scattered_sample
from sklearn_mgmm._validation import warn_user
from sklearn_mgmm.spatial._classes import (
    FLOOR,
    sum_by_owner,
)
from sklearn_mgmm.spatial._exposure import Exposure, find_exposure
from sklearn_mgmm.spatial._graph import (
    Graph,
    build_graph,
    denoise,
)
from sklearn_mgmm.spatial._hot_pixels import replace_hot_pixels
from sklearn_mgmm.spatial._inference import Model, fix_labels, infer
from sklearn_mgmm.spatial._input import feature_columns
from sklearn_mgmm.spatial._lookup import FittedPixels, fingerprint
from sklearn_mgmm.spatial._mean_field import Image, State, mean_field_em, remove_field
from sklearn_mgmm.spatial._sample import SAMPLE_SIZE, draw_sample
from sklearn_mgmm.spatial._shading import (
    Shading,
    denoised_survey,
    flat_shading,
    no_shading,
    shading_from_pairs,
)
from sklearn_mgmm.spatial._supervised import Marks

# An image is far from the classes if half its pixels are this many standard deviations
# from all of them. A class counts as at least a tenth as wide as the fitted image.
_FAR = 4.0
_LEAST_VARIANCE = 0.01
_N_PROBED = 1024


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

    model: Model
    coords: Array
    fields: list[Shading]
    marks: list[Marks]
    memory: FittedPixels | None
    spacing: Array
    refit_exposure: bool
    n_jobs: int | None

    def features(self, X: Array) -> Array:
        """Return a copy (n_rows, n_features) of the columns that are not positions."""
        return X.take(feature_columns(X.shape[1], self.coords), axis=1)

    def prepare(self, X: Array, *, scoring: bool) -> Rows:
        """Find the values and the proportions of the rows X (n_rows, n_columns).

        For ``scoring``, the proportions of a row that was not fitted ignore its value.
        """
        values = self._values(X)
        weights = self.model.classes.weights
        proportions = np.broadcast_to(weights[:, None], (len(weights), len(X)))
        out = Rows(values, proportions, log_jacobians=np.zeros(len(X)))
        if not len(self.coords):
            return out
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
            return out
        out = out._replace(proportions=np.empty(proportions.shape, np.float32))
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
        probe = X[scattered_sample(len(X), _N_PROBED)]
        if self._recognise(probe, self._values(probe), 0) is not None:
            recognised = self._recognise(X, self._values(X), 0)
            if recognised is not None:
                image, _ = recognised
                return self.fields[image], self.marks[image : image + 1]
        if not (self.model.degree or self.refit_exposure):
            return self._flat_field(self._values(probe)), []
        graph = build_graph(lattice.cells, lattice, self.spacing)
        values, _ = self._clean(X[lattice.rows], graph)
        return self._fit_field(values, graph), []

    @property
    def _is_adapted(self) -> bool:
        return self.memory is None

    def _values(self, X: Array) -> Array:
        """Turn rows (n_rows, n_columns) into values (n_dimensions, n_rows)."""
        return self.model.projection.apply(self.features(X))

    def _flat_field(self, values: Array) -> Shading:
        """Take an image as it is, but warn if it is far from the classes."""
        _warn_if_far(values, self.model.classes)
        return no_shading(len(self.coords), len(values))

    def _clean(self, X: Array, graph: Graph) -> tuple[Array, Array]:
        """Return repaired values (n_dimensions, n_rows), and hot pixels (n_hot,)."""
        features = self.features(X)
        hot, _ = replace_hot_pixels(features, self.model.bounds, graph)
        return self.model.projection.apply(features), hot

    def _fit_field(self, values: Array, graph: Graph) -> Shading:
        """Fit the shading of one image, and its exposure if that may differ.

        ``values`` has the shape (n_dimensions, n_pixels).
        """
        model = self.model
        if not (model.degree or self.refit_exposure):
            return self._flat_field(values)
        sample = draw_sample(
            values, graph, SAMPLE_SIZE, student=model.student, n_jobs=self.n_jobs
        )
        field = shading_from_pairs(flat_shading(sample, model.degree), sample)
        even = denoised_survey(sample, field)
        exposure = Exposure(1.0, np.zeros(len(values)))
        if self.refit_exposure:
            weights, means, _ = model.classes
            exposure = find_exposure(
                even, sample.noise_std, means, weights, model.projection.black
            )
        else:
            _warn_if_far(even, model.classes)
        field = field.with_exposure(*exposure)
        if not model.degree:
            return field
        sample = sample.for_em()
        result = mean_field_em(
            [Image(sample=sample, exposure=exposure, weights=sample.interior)],
            State(model.classes, [remove_field(sample, field)]),
            estimate=None,
            noise=model.projection.noise,
            radius=model.radius,
            optional_shading=model.optional_shading,
            tol=model.tol,
            max_iter=model.max_iter,
            n_jobs=self.n_jobs,
        )
        return result.parameters.images[0].field

    def _new_image(self, X: Array, graph: Graph, scoring: bool) -> Rows:
        """Infer an image by itself. Its rows are in order of cell."""
        clean, hot = self._clean(X, graph)
        if scoring:
            return self._cross_validated(X, clean, graph)
        field = self.fields[0] if self._is_adapted else self._fit_field(clean, graph)
        log_jacobians = field.remove(clean, X[:, self.coords])
        evidence = None
        if self._is_adapted:
            evidence = self._evidence_of_marks(X, clean, graph)
        proportions, _ = infer(self.model, clean, graph, self.n_jobs, evidence=evidence)
        fix_labels(proportions, hot)
        return Rows(clean, proportions, log_jacobians)

    def _cross_validated(self, X: Array, clean: Array, graph: Graph) -> Rows:
        """Infer each colour of a checkerboard from the other's ``clean`` values."""
        values = self._values(X)
        shape = (len(self.model.classes.weights), len(X))
        out = Rows(values, np.empty(shape, np.float32), np.empty(len(X)))
        positions = X[:, self.coords]
        black = graph.checkerboard()
        for hidden in black, ~black:
            field = self.fields[0]
            if not self._is_adapted and not hidden.all():
                field = self._fit_field(clean[:, ~hidden], graph.take(~hidden))
            even = clean.copy()
            field.remove(even, positions)
            proportions, _ = infer(self.model, even, graph, self.n_jobs, seen=~hidden)
            own = values[:, hidden]
            log_jacobians = field.remove(own, positions[hidden])
            out.put(hidden, Rows(own, proportions[:, hidden], log_jacobians))
        return out

    def _evidence_of_marks(self, X: Array, values: Array, graph: Graph) -> Array | None:
        """Return the nats (n_labels, n_rows) that an adapted model's marks add."""
        if self.model.owners is None or not self.marks:
            return None
        guide = denoise(self.model.discriminants @ values, graph, self.n_jobs)
        n_labels = self.model.owners.max() + 1
        return self.marks[0].evidence(X[:, self.coords], guide, n_labels, self.n_jobs)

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
        if self.model.owners is not None:
            fitted_proportions = sum_by_owner(fitted_proportions, self.model.owners)
        evidence = np.zeros((len(fitted_proportions), len(is_new)), np.float32)
        evidence[:, ~is_new] = np.log(fitted_proportions + FLOOR)
        # The new pixels alone are too sparse to show the edges.
        model = self.model._replace(edge_scale=np.full(len(self.coords), np.inf))

        def proportions(seen: Array) -> Array:
            found, _ = infer(
                model, all_values, graph, self.n_jobs, seen=seen, evidence=evidence
            )
            return found[:, places]

        if not scoring:
            return proportions(is_new)
        black = graph.checkerboard()
        return np.where(
            black[places], proportions(is_new & ~black), proportions(is_new & black)
        )

    def draw(self, n_samples: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw fitted positions, and a component and features at each.

        Return the rows (n_samples, n_columns) and their components (n_samples,).
        """
        classes = self.model.classes
        projection = self.model.projection
        X = np.empty((n_samples, len(self.coords) + len(projection.center)))
        proportions = classes.weights[:, None]
        images = np.empty(0, np.intp)
        if self.memory is not None:
            lattice = self.memory.lattice
            places = rng.integers(len(lattice.cells), size=n_samples)
            X[:, self.coords] = lattice.positions(lattice.cells[places])
            proportions = self.memory.proportions_at(places)
            images = lattice.cells[places] // lattice.strides[-1]
        components = (proportions[:-1].cumsum(axis=0) < rng.random(n_samples)).sum(0)
        drawn = classes.draw(components, rng)
        for image in np.unique(images):
            rows = images == image
            gain, offset = self.fields[image].evaluate(X[rows][:, self.coords])
            drawn[rows] = drawn[rows] * gain.T + offset.T
        n_rest = len(projection.columns) - drawn.shape[1]
        drawn = np.hstack([drawn, rng.standard_normal((n_samples, n_rest))])
        features = drawn @ projection.inverse + projection.center
        X[:, feature_columns(X.shape[1], self.coords)] = features
        return X, components


def _warn_if_far(values: Array, classes: Gaussians) -> None:
    """Warn of values (n_dimensions, n_pixels) that no class explains."""
    if not len(values):
        return
    points = values[:, scattered_sample(values.shape[1], _N_PROBED)]
    whiteners, _ = whiten(classes.covariances + _LEAST_VARIANCE * np.eye(len(points)))
    whitened = whiteners @ (points - classes.means[..., None])
    distance = np.median(np.sqrt((whitened**2).mean(axis=1).min(axis=0)))
    if distance > _FAR:
        warn_user(
            f"Most pixels of an image lie over {distance:.0f} standard deviations from "
            "every class. Bring it to the scale of the fitted image or, if only the "
            'light differs, set exposure="each".'
        )

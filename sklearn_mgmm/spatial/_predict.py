"""The proportions of any rows, and the labels and densities that follow from them."""

import warnings
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import log_densities
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, NotALatticeError, read_lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import FLOOR, over_pixels
from sklearn_mgmm.spatial._features import Projection, replace_hot_pixels
from sklearn_mgmm.spatial._graph import Graph, build_graph, checkerboard
from sklearn_mgmm.spatial._input import feature_columns
from sklearn_mgmm.spatial._lookup import Memory, fingerprint
from sklearn_mgmm.spatial._mean_field import Inference
from sklearn_mgmm.spatial._sample import draw_sample
from sklearn_mgmm.spatial._shading import Shading


class Rows(NamedTuple):
    """Rows that are ready for the classes."""

    Z: Array  # (n_rows, n_dimensions), without shading
    proportions: Array  # (n_components, n_rows)
    log_jacobians: Array  # (n_rows,), of the shading


class Predictor(NamedTuple):
    """A fitted model. One that is adapted to an image has a field but no memory."""

    coords: Array
    projection: Projection
    bounds: Array
    inference: Inference
    fields: list[Shading]
    memory: Memory | None

    def features(self, X: Array) -> Array:
        """Return a copy of the columns that are not positions."""
        return X[:, feature_columns(X.shape[1], self.coords)]

    def prepare(self, X: Array, *, scoring: bool) -> Rows:
        """Find the proportions. For ``scoring``, no new row informs its own."""
        weights = self.inference.classes.weights
        proportions = np.broadcast_to(weights[:, None], (len(weights), len(X)))
        Z = self.projection.apply(self.features(X))
        if not len(self.coords):
            return Rows(Z, proportions, np.zeros(len(X)))
        out = Rows(Z, proportions.astype(np.float32, order="C"), np.zeros(len(X)))
        try:
            lattice = read_lattice(X, self.coords)
        except NotALatticeError as reason:
            if not self._match_unordered(X, out, scoring):
                warnings.warn(
                    f"X is not part of the fitted image, and not another image: "
                    f"{reason}. Its rows get the global weights, as in an ordinary "
                    "mixture.",
                    stacklevel=4,
                )
            return out
        for number in range(lattice.n_images):
            stretch = lattice.image(number)
            rows = lattice.rows[stretch]
            part = X.take(rows, axis=0)
            found = self._part_of_fit(part, Z.take(rows, axis=0), number, scoring)
            if found is None:
                found = self._new_image(part, lattice.cells[stretch], lattice, scoring)
            _put(out, rows, found)
        return out

    def shading(self, X: Array) -> Shading:
        """Return the field of the one image that X samples, fitted or new."""
        lattice = read_lattice(X, self.coords)
        if lattice.n_images > 1:
            raise NotALatticeError("positions repeat")
        if self.memory and (cells := self.memory.lattice.locate(X)) is not None:
            fingerprints = fingerprint(self.projection.apply(self.features(X)))
            if (image := self.memory.find_image(cells, fingerprints, 0)) is not None:
                return self.fields[image]
        graph = build_graph(lattice.cells, lattice, self.inference.spacing)
        Z = self._clean(X[lattice.rows], graph)[0]
        return self._fit_shading(Z, lattice.cells, lattice)

    def _fit_shading(self, Z: Array, cells: Array, lattice: Lattice) -> Shading:
        nothing = np.empty(0, np.intp)
        sample = draw_sample(Z, cells, lattice, self.inference.spacing, nothing)
        return self.inference.shading(sample)

    def _clean(self, X: Array, graph: Graph) -> tuple[Array, Array]:
        features = self.features(X)
        hot = replace_hot_pixels(features, self.bounds, graph)
        return self.projection.apply(features), hot

    def _new_image(
        self, X: Array, cells: Array, lattice: Lattice, scoring: bool
    ) -> Rows:
        """Infer an image by itself. Its rows are in order of cell."""
        inference, positions = self.inference, X[:, self.coords]
        graph = build_graph(cells, lattice, inference.spacing)
        clean, hot = self._clean(X, graph)

        def field(seen: Array | slice) -> Shading:
            if self.memory is None or not len(cells[seen]):
                return self.fields[0]
            return self._fit_shading(clean[seen], cells[seen], lattice)

        if not scoring:
            log_jacobians = field(slice(None)).remove(clean, positions)
            u = inference.edge_weights(clean, graph)
            proportions = inference.proportions(
                inference.log_densities(clean), graph, u
            )
            fix_labels(proportions, hot)
            return Rows(clean, proportions, log_jacobians)

        Z = self.projection.apply(self.features(X))
        out = Rows(
            Z,
            np.empty((len(inference.classes.weights), len(Z)), "f4"),
            np.empty(len(Z)),
        )
        black = checkerboard(cells, lattice)
        for held_out in black, ~black:
            shading, even, own = field(~held_out), clean.copy(), Z[held_out]
            shading.remove(even, positions)
            log_jacobians = shading.remove(own, positions[held_out])
            maps = inference.log_densities(even) * ~held_out
            u = inference.edge_weights(even, graph, ~held_out)
            proportions = inference.proportions(maps, graph, u)[:, held_out]
            _put(out, held_out, Rows(own, proportions, log_jacobians))
        return out

    def _part_of_fit(
        self, X: Array, Z: Array, guess: int, scoring: bool
    ) -> Rows | None:
        """Look up fitted pixels, and infer the others among them. Z is overwritten."""
        memory = self.memory
        if memory is None or (cells := memory.lattice.locate(X)) is None:
            return None
        fingerprints = fingerprint(Z)
        if (image := memory.find_image(cells, fingerprints, guess)) is None:
            return None
        places = memory.compare(cells, fingerprints, image)[0]
        log_jacobians = self.fields[image].remove(Z, X[:, self.coords])
        proportions = memory.proportions_at(places)
        if (new := places < 0).any():
            found = _fill_in(memory, image, cells[new], Z[new], self.inference, scoring)
            proportions[:, new] = found
        return Rows(Z, proportions, log_jacobians)

    def _match_unordered(self, X: Array, out: Rows, scoring: bool) -> bool:
        """Try rows that make no image as parts of the fitted ones, in any order."""
        memory = self.memory
        if memory is None or (cells := memory.lattice.locate(X)) is None:
            return False
        fingerprints, images = fingerprint(out.Z), np.full(len(X), -1)
        if (only := memory.find_image(cells, fingerprints, 0)) is not None:
            images[:] = only
        for image in range(memory.lattice.n_images):
            left = np.flatnonzero(images < 0)
            images[left[memory.compare(cells[left], fingerprints[left], image)[1]]] = (
                image
            )
        if images.min() < 0:
            return False
        for image in np.unique(images):
            rows = images == image
            if found := self._part_of_fit(X[rows], out.Z[rows], image, scoring):
                _put(out, rows, found)
        return True


def _put(out: Rows, rows: Array, part: Rows) -> None:
    out.Z[rows], out.proportions[:, rows], out.log_jacobians[rows] = part


def _fill_in(
    memory: Memory,
    image: int,
    cells: Array,
    Z: Array,
    inference: Inference,
    scoring: bool,
) -> Array:
    """Infer the proportions in empty cells of a fitted image."""
    lattice = memory.lattice
    stretch = lattice.image(image)
    old = lattice.cells[stretch] - image * lattice.strides[-1]
    union = np.union1d(old, cells)
    graph, new = (
        build_graph(union, lattice, inference.spacing),
        union.searchsorted(cells),
    )
    values = np.zeros((len(union), Z.shape[1]))
    values[new] = Z
    # The values of the fitted pixels are not kept, so their proportions stand in.
    known = np.log(memory.proportions_at(stretch) + FLOOR)
    black = checkerboard(cells, lattice)
    result = np.empty((len(known), len(cells)), np.float32)
    for wanted in [black, ~black] if scoring else [np.ones(len(cells), bool)]:
        seen = np.zeros(len(union), bool)
        seen[new[~wanted if scoring else wanted]] = True
        maps = inference.log_densities(values) * seen
        maps[:, union.searchsorted(old)] = known
        u = np.ones(graph.gaps[::2].shape, np.float32)
        result[:, wanted] = inference.proportions(maps, graph, u)[:, new[wanted]]
    return result


def fix_labels(proportions: Array, pixels: Array) -> None:
    """Give hot pixels their neighbours' class for certain, whatever their values."""
    best = proportions[:, pixels].argmax(axis=0)
    proportions[:, pixels] = np.arange(len(proportions))[:, None] == best


def label_rows(
    Z: Array, classes: Gaussians, proportions: Array, owners: Array, n_jobs: int | None
) -> Array:
    """Return the index of the most probable class of each row."""

    def run(rows: slice) -> Array:
        joint = _log_joint(Z[rows], classes, proportions[:, rows])
        if np.array_equal(owners, np.arange(len(owners))):
            return joint.argmax(axis=0)
        return _by_class(joint, owners)[0].argmax(axis=0)

    return np.concatenate(over_pixels(run, proportions.shape, n_jobs))


def row_posteriors(
    Z: Array,
    classes: Gaussians,
    proportions: Array,
    owners: Array,
    n_jobs: int | None,
    *,
    proba: bool,
) -> Array:
    """Return the posterior (n_rows, n_classes), or else each row's log-density."""
    out = np.empty((len(Z), owners.max() + 1) if proba else len(Z))

    def run(rows: slice) -> None:
        joint = _log_joint(Z[rows], classes, proportions[:, rows])
        posterior, log_density = _by_class(joint, owners)
        out[rows] = posterior.T if proba else log_density

    over_pixels(run, proportions.shape, n_jobs)
    return out


def _log_joint(Z: Array, classes: Gaussians, proportions: Array) -> Array:
    joint = np.empty(proportions.shape)
    log_densities(Z, classes, joint, 1)
    with np.errstate(divide="ignore"):
        return joint + np.log(proportions, dtype=np.float64)


def _by_class(log_joint: Array, owners: Array) -> tuple[Array, Array]:
    """Return the posterior of the classes, and the log-density."""
    peak = log_joint.max(axis=0)
    posterior = np.zeros((owners.max() + 1, len(peak)))
    for owner, row in zip(owners, log_joint, strict=True):
        posterior[owner] += np.exp(row - peak)
    total = posterior.sum(axis=0)
    return posterior / total, peak + np.log(total)


def draw_rows(
    model: Predictor, n_samples: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw fitted positions, and a component and features at each."""
    classes, projection = model.inference.classes, model.projection
    memory = model.memory
    X = np.empty((n_samples, len(model.coords) + len(projection.center)))
    proportions, images = classes.weights[:, None], np.empty(0, np.intp)
    if memory is not None:
        places = rng.integers(len(memory.fingerprints), size=n_samples)
        cells = memory.lattice.cells[places]
        X[:, model.coords] = memory.lattice.positions(cells)
        proportions = memory.proportions_at(places)
        images = cells // memory.lattice.strides[-1]
    components = (proportions[:-1].cumsum(axis=0) < rng.random(n_samples)).sum(axis=0)
    Z = classes.draw(components, rng)
    for image in np.unique(images):
        rows = images == image
        gain, offset = model.fields[image].evaluate(X[rows][:, model.coords])
        Z[rows] = Z[rows] * gain + offset
    rest = rng.standard_normal((n_samples, len(projection.columns) - Z.shape[1]))
    features = np.hstack([Z, rest]) @ projection.inverse + projection.center
    X[:, feature_columns(X.shape[1], model.coords)] = features
    return X, components

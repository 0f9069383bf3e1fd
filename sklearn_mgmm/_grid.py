"""From columns of a table to a lattice of pixels, and back."""

import math
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import PROBE_SIZE, scattered_sample

# Empty cells after each line and plane, so that a step this long never wraps round.
MARGIN = 4
# How far from its cell a position may lie, in steps. Text files round positions.
TOLERANCE = 0.1
# Shuffled rows keep to raster order for about two rows at a time. Runs that average
# this many rows are taken to be images.
_SMALLEST_IMAGE = 4


class NotALatticeError(ValueError):
    """The columns are not the positions of pixels; the message says why."""


class Lattice(NamedTuple):
    """Where the rows of a table lie.

    A cell is one number for (image, z, y, x), with x running fastest.
    """

    columns: Array  # (n_axes,), the position columns, x first
    levels: list[Array]  # for each of them, its distinct values
    steps: list[Array]  # and their whole-number coordinates
    margin: int  # empty cells after each line and plane
    cells: Array  # (n_rows,), increasing
    rows: Array  # (n_rows,), the row in each of those cells

    @property
    def strides(self) -> Array:
        """The change of cell (n_axes + 1,) along each axis, then to the next image."""
        return _cell_strides(self.steps, self.margin)

    @property
    def n_images(self) -> int:
        """The number of images."""
        return int(self.cells[-1] // self.strides[-1]) + 1

    def image(self, number: int) -> slice:
        """Return the stretch of ``cells`` and ``rows`` that holds one image."""
        limits = np.array([number, number + 1]) * self.strides[-1]
        return slice(*np.searchsorted(self.cells, limits))

    def find(self, cells: Array) -> Array:
        """Return the place of each cell in ``self.cells``, or -1 if it is empty.

        The result has the shape of ``cells``, which may be any.
        """
        places = np.minimum(np.searchsorted(self.cells, cells), len(self.cells) - 1)
        return np.where(self.cells[places] == cells, places, -1)

    def positions(self, cells: Array) -> Array:
        """Return the values (n_cells, n_axes) of the position columns at some cells."""
        coordinates = cell_coordinates(cells, self.strides)
        axes = zip(coordinates, self.steps, self.levels, strict=True)
        return np.column_stack([np.interp(*axis) for axis in axes])

    def locate(self, X: Array) -> Array | None:
        """Return the cell in image 0 of each row, or None if any is off the lattice.

        X has the shape (n_rows, n_columns), and the result (n_rows,).
        """
        cells = np.zeros(len(X), np.int64)
        axes = zip(self.columns, self.levels, self.steps, self.strides, strict=False)
        for column, levels, steps, stride in axes:
            given = X[:, column].astype(np.float64)
            slack = TOLERANCE * np.ptp(levels) / max(steps[-1], 1)
            if given.min() < levels[0] - slack or given.max() > levels[-1] + slack:
                return None
            along = np.interp(given, levels, steps)
            nearest = np.rint(along)
            if np.abs(along - nearest).max() > TOLERANCE:
                return None
            cells += nearest.astype(np.int64) * stride
        return cells

    def paint(
        self,
        values: Array,
        number: int,
        fill: float,
        shape: tuple[int, ...] | None = None,
    ) -> Array:
        """Lay out one image's values as an array of shape (*shape, ...).

        Parameters
        ----------
        values : ndarray of shape (n_pixels, ...)
            In order of cell.
        number : int
            Which image.
        fill : float
            The value where there is no pixel.
        shape : tuple of int, optional
            The positions are indices into it, x last. By default it is the smallest box
            that holds them.
        """
        cells = self.cells[self.image(number)]
        if shape is None:
            coordinates = cell_coordinates(cells, self.strides)[::-1]
            index = np.array([along - along.min() for along in coordinates])
            shape = tuple(index.max(axis=1) + 1)
        else:
            index = _indices(self.positions(cells).T[::-1], shape)
        canvas = np.full((*shape, *values.shape[1:]), fill, values.dtype)
        canvas[tuple(index)] = values
        return canvas


def _indices(positions: Array, shape: tuple[int, ...]) -> Array:
    """Check that positions (n_axes, n_pixels) are indices into ``shape``."""
    index = np.rint(positions)
    if index.min() < 0 or np.abs(positions - index).max() > 1e-6:
        raise ValueError(
            "shape needs positions that count pixels from 0, and these were scaled. "
            "Leave out the scaler, which this model does not need."
        )
    least = tuple(int(last) + 1 for last in index.max(axis=1))
    if np.shape(shape) != (len(least),) or np.less(shape, least).any():
        raise ValueError(f"shape is {shape}, but the pixels need at least {least}.")
    return index.astype(np.intp)


def _cell_strides(steps: list[Array], margin: int) -> Array:
    """Return the strides (n_axes + 1,) of the cells, with that of the images last."""
    return np.cumprod([1] + [int(along[-1]) + 1 + margin for along in steps])


def cell_coordinates(cells: Array, strides: Array) -> list[Array]:
    """Return the coordinates of cells (n,), as an array (n,) for each axis, x first."""
    # NumPy's // is several times faster than its %.
    coordinates = []
    for stride in strides[:0:-1]:
        whole = cells // stride
        coordinates.append(whole)
        cells = cells - whole * stride
    # The first quotient was the image's number, and the last remainder is x.
    return [cells, *coordinates[:0:-1]]


def read_lattice(X: Array, columns: Array) -> Lattice:
    """Read the given columns as positions, or raise ``NotALatticeError``.

    X has the shape (n_rows, n_columns), and ``columns`` (n_axes,).
    """
    levels = []
    steps = []
    coordinates = []
    for column in columns:
        given = X[:, column].astype(np.float64)
        levels.append(np.unique(given))
        steps.append(_number_levels(levels[-1], len(X), column))
        coordinates.append(np.interp(given, levels[-1], steps[-1]).astype(np.int32))
    volume = math.prod(int(along[-1]) + 1 + MARGIN for along in steps)
    if volume > 2**60:
        raise NotALatticeError("the positions are too far apart")
    strides = _cell_strides(steps, MARGIN)
    cells = np.zeros(len(X), np.int64)
    for along, stride in zip(coordinates, strides, strict=False):
        cells += along * stride
    rows = np.argsort(cells, kind="stable")
    positions_repeat = not np.diff(cells[rows]).all()
    if positions_repeat:
        restarts = raster_restarts(coordinates)
        n_images = np.count_nonzero(restarts) + 1
        if n_images * _SMALLEST_IMAGE > len(X) or int(n_images) * volume > 2**62:
            raise NotALatticeError(
                "positions repeat, and the rows are not images in raster order, one "
                "after another"
            )
        cells[1:] += np.cumsum(restarts) * strides[-1]
        rows = np.argsort(cells, kind="stable")
    return Lattice(
        columns=np.asarray(columns),
        levels=levels,
        steps=steps,
        margin=MARGIN,
        cells=cells[rows],
        rows=rows,
    )


def find_lattice(X: Array, names: Array | None) -> Lattice:
    """Find the position columns by name, or else among the first three.

    X has the shape (n_rows, n_columns), and ``names`` (n_columns,).
    """
    # A ColumnTransformer puts its own name in front.
    short = [] if names is None else [name.split("__")[-1] for name in names]
    # Beside a column y, one named Y is luma and no position.
    short = [name if name.lower() in short else name.lower() for name in short]
    columns = [0, 1, 2]
    if "x" in short and "y" in short:
        columns = [short.index(name) for name in "xyz" if name in short]
    columns = columns[: X.shape[1] - 1]
    if len(columns) < 2:
        raise NotALatticeError("two position columns would leave no feature")

    found: list[Lattice] = []
    reasons = []
    for n_axes in range(2, len(columns) + 1):
        try:
            lattice = read_lattice(X, np.array(columns[:n_axes]))
            _check_image_like(lattice)
        except NotALatticeError as reason:
            reasons.append(reason)
            continue
        if lattice.n_images == 1 and not found:
            return lattice
        # In a volume, the raster order continues from slice to slice. If it restarts
        # as often with the third column as without, that column is no depth.
        if not found or _count_runs(lattice) < found[0].n_images:
            found.append(lattice)
    if not found:
        raise reasons[0]
    # Several images, or the slices of a volume? The right reading joins more pixels.
    return max(found, key=_neighbours_per_pixel)


def raster_restarts(coordinates: list[Array]) -> Array:
    """Mark each row after the first that does not continue the raster order.

    The order is the table's own: any axis may run fastest, and in either direction.

    ``coordinates`` holds an array (n_rows,) for each axis. The result is (n_rows - 1,).
    """
    moves = [np.sign(np.diff(along)).astype(np.int8) for along in coordinates]
    restarts = np.ones(len(moves[0]), bool)
    undecided = restarts.copy()
    # The slowest axis, which moves least often, decides first.
    for move in sorted(moves, key=np.count_nonzero):
        moved = undecided & (move != 0)
        forward = 1 if move[moved].sum() >= 0 else -1
        restarts[moved & (move == forward)] = False
        undecided &= ~moved
    return restarts


def _count_runs(lattice: Lattice) -> int:
    """Count the stretches of rows that are in raster order."""
    cells = np.empty_like(lattice.cells)
    cells[lattice.rows] = lattice.cells
    restarts = raster_restarts(cell_coordinates(cells, lattice.strides))
    return int(np.count_nonzero(restarts)) + 1


def _number_levels(values: Array, n_rows: int, column: int) -> Array:
    """Give a column's sorted distinct values (n_levels,) whole-number coordinates."""
    if len(values) == 1:
        return np.zeros(1)
    offsets = values / 2 - values[0] / 2  # halved, so that nothing overflows
    if offsets[-1] > 0:
        offsets /= offsets[-1]
        gaps = np.diff(offsets)
        real = gaps[gaps > 1e-9]  # smaller ones are rounding error
        unit = real[real < 1.5 * real.min()].mean()
        steps = np.concatenate([[0], np.cumsum(np.rint(gaps / unit))])
        # A lattice has long stretches without a gap; a few arbitrary numbers have not.
        crowded = np.median(real) < 8 * unit
        if crowded and np.abs(offsets * steps[-1] - steps).max() <= TOLERANCE:
            return steps
    if len(values) * _SMALLEST_IMAGE <= n_rows:
        return np.arange(float(len(values)))  # a scaler that is not linear
    raise NotALatticeError(f"the values of column {column} are not evenly spaced")


def _neighbours_per_pixel(lattice: Lattice) -> float:
    """Estimate how many pixels follow a pixel within two steps along an axis."""
    n_rows = len(lattice.cells)
    probe = lattice.cells[scattered_sample(n_rows, PROBE_SIZE), None]
    offsets = np.outer([1, 2], lattice.strides[:-1]).ravel()
    return np.count_nonzero(lattice.find(probe + offsets) >= 0) / len(probe)


def _check_image_like(lattice: Lattice) -> None:
    """Refuse tables whose leading columns merely happen to be whole numbers."""
    n_rows = len(lattice.cells)
    n_levels = sorted(len(values) for values in lattice.levels)
    if n_levels[-1] == n_rows and n_levels[-2] > 1:
        raise NotALatticeError("one of the columns numbers the rows")
    box = math.prod(int(along[-1]) + 1 for along in lattice.steps)
    # Many close pairs with no position repeated are no accident.
    n_pairs = _neighbours_per_pixel(lattice) * n_rows
    if n_rows < 0.7 * box * lattice.n_images and n_pairs < max(64, n_rows / 8):
        raise NotALatticeError("too few of the positions are next to each other")

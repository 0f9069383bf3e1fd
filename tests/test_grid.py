from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, preprocessing

from sklearn_mgmm._grid import (
    NotALatticeError,
    cell_coordinates,
    find_lattice,
    read_lattice,
)

quick = settings(derandomize=True, deadline=None, max_examples=100)


def pixels(*shape, seed=0):
    """Rows of x, y (and z), then two features of whole numbers."""
    positions = [along.ravel() for along in np.indices(shape)[::-1]]
    features = np.random.default_rng(seed).integers(0, 9, (2, np.prod(shape)))
    return np.column_stack([*positions, *features]).astype(float)


def coordinates(lattice):
    """The coordinates and then the image of each row."""
    out = np.empty((len(lattice.rows), len(lattice.columns) + 1), int)
    along = cell_coordinates(lattice.cells, lattice.strides)
    out[lattice.rows] = np.column_stack([*along, lattice.cells // lattice.strides[-1]])
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(20, 30), (6, 9, 11), (1, 50), (50, 1), (9, 1, 8)])
@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.FunctionTransformer(lambda X: X * 0.37 + 1e4),
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
    ],
)
def test_reads_scaled_shuffled_rows_with_holes(scaler, shape, dtype):
    X = pixels(*shape)
    X = X[np.random.default_rng(0).permutation(len(X))[: len(X) * 3 // 4]]
    lattice = find_lattice(scaler.fit_transform(X).astype(dtype), None)
    n_axes = len(shape)
    assert lattice.columns.tolist() == list(range(n_axes))
    assert_array_equal(coordinates(lattice)[:, :-1], (X - X.min(axis=0))[:, :n_axes])


@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=50),
    ],
)
def test_reads_scalers_that_are_not_linear(scaler):
    X = pixels(20, 30)
    lattice = find_lattice(scaler.fit_transform(X), None)
    assert_array_equal(coordinates(lattice)[:, :2], X[:, :2])


def test_reads_a_wide_image_in_float32():
    X = pixels(2, 20_000)
    scaled = preprocessing.scale(X).astype(np.float32)
    assert_array_equal(coordinates(find_lattice(scaled, None))[:, :2], X[:, :2])


def test_reads_positions_rounded_as_text():
    X = pixels(20, 30)
    lattice = find_lattice(np.round(X / 7, 3), None)
    assert_array_equal(coordinates(lattice)[:, :2], X[:, :2])


def test_keeps_the_distance_between_far_islands():
    X = pixels(20, 30)
    X[X[:, 0] >= 15, 0] += 1e6
    assert_array_equal(coordinates(find_lattice(X, None))[:, :2], X[:, :2])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["v", "y", "w", "x"], [3, 1]),
        (["s__v", "remainder__Y", "s__w", "remainder__X"], [3, 1]),
        (["Y", "y", "Cb", "x"], [3, 1]),
        (["z", "y", "w", "x"], [3, 1]),  # z is a height here, not a position
    ],
)
def test_finds_named_columns_anywhere(names, expected):
    X = pixels(20, 30)[:, [2, 1, 3, 0]]
    assert find_lattice(X, np.array(names)).columns.tolist() == expected


@pytest.mark.parametrize(
    "shapes", [[(9, 12), (14, 5), (9, 12)], [(4, 5, 6), (3, 7, 5)]]
)
@pytest.mark.parametrize("layout", ["raster", "y first", "y downwards", "holes"])
def test_splits_images_where_raster_order_restarts(shapes, layout):
    images = [pixels(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    X = np.vstack(images)
    numbers = np.repeat(range(len(images)), [len(image) for image in images])
    if layout == "y first":
        X[:, [0, 1]] = X[:, [1, 0]]
    elif layout == "y downwards":
        X[:, 1] *= -1
    elif layout == "holes":
        keep = np.random.default_rng(0).random(len(X)) < 0.7
        X, numbers = X[keep], numbers[keep]
    lattice = find_lattice(X, None)
    assert len(lattice.columns) == len(shapes[0])
    assert_array_equal(coordinates(lattice)[:, -1], numbers)


def test_a_grey_level_is_not_taken_for_depth():
    dark, bright = pixels(12, 12), pixels(12, 12, seed=1) + np.array([0, 0, 9, 0])
    lattice = find_lattice(np.vstack([dark, bright]), None)
    assert (len(lattice.columns), lattice.n_images) == (2, 2)


@pytest.mark.parametrize("figure", ["disc", "half"])
def test_the_tones_of_drawings_are_not_taken_for_depth(figure):
    x, y, _, noise = pixels(32, 32).T
    inside = (x - 14) ** 2 + (y - 16) ** 2 < 80 if figure == "disc" else x > 15
    X = np.vstack([np.c_[x, y, 2 * inside + tone, noise] for tone in (0, 1)])
    lattice = find_lattice(X, None)
    assert (len(lattice.columns), lattice.n_images) == (2, 2)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("slices", [range(8), [0, 2, 4, 6, 1, 3, 5, 7]])
def test_a_masked_volume_may_be_stored_in_any_order(order, slices):
    X = pixels(8, 9, 10).reshape(8, -1, 5)[list(slices)].reshape(-1, 5)
    X = X[((X[:, :3] - 4) ** 2).sum(axis=1) < 20][:, [*order, 3, 4]]
    lattice = find_lattice(X, None)
    assert (len(lattice.columns), lattice.n_images) == (3, 1)


def tables():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=500)
    yield rng.normal(size=(500, 4)), "not evenly spaced"
    yield datasets.load_iris().data, "positions repeat"
    yield datasets.load_digits().data, "positions repeat"
    yield np.c_[rng.integers(0, 5, (500, 2)), noise], "positions repeat"
    yield np.c_[np.sort(rng.integers(0, 5, (500, 2)), axis=0), noise], "repeat"
    yield np.c_[np.arange(500), rng.integers(0, 2, 500), noise], "numbers the rows"
    yield np.c_[rng.integers(0, 900, (500, 2)), noise], "next to each other"
    yield rng.permutation(np.vstack([pixels(9, 9)] * 2)), "raster order"
    yield pixels(9, 9)[:, :2], "no feature"


@pytest.mark.parametrize(("X", "reason"), list(tables()))
def test_tables_are_not_lattices(X, reason):
    with pytest.raises(NotALatticeError, match=reason):
        find_lattice(X, None)


@quick
@given(
    mask=arrays(bool, st.tuples(st.integers(2, 9), st.integers(2, 9))),
    scale=st.floats(1e-3, 1e3),
    offset=st.floats(-1e3, 1e3),
    seed=st.integers(0, 9),
)
def test_rows_go_to_an_image_and_back(mask, scale, offset, seed):
    mask[0, :], mask[:, 0] = True, True
    X = np.random.default_rng(seed).permutation(pixels(*mask.shape)[mask.ravel()])
    scaled = X * scale + offset
    lattice = read_lattice(scaled, np.array([0, 1]))
    expected = np.where(mask, pixels(*mask.shape)[:, 2].reshape(mask.shape), -1)
    assert_array_equal(lattice.paint(X[lattice.rows, 2], 0, -1), expected)
    assert_allclose(lattice.positions(lattice.cells), scaled[lattice.rows, :2])
    assert_array_equal(lattice.locate(scaled)[lattice.rows], lattice.cells)
    assert lattice.locate(scaled - scale) is None
    assert lattice.locate(scaled[X[:, :2].max(axis=1) == 0] + scale / 2) is None


@quick
@given(
    arrays(
        float,
        st.tuples(st.integers(1, 20), st.integers(1, 4)),
        elements=st.integers(0, 3) | st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_any_table_gives_distinct_cells_or_a_reason(X):
    try:
        lattice = find_lattice(X, None)
    except NotALatticeError:
        return
    assert (np.diff(lattice.cells) > 0).all()
    assert sorted(lattice.rows) == list(range(len(X)))

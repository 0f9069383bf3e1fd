"""GDAL, through rasterio, writes the inputs and checks the results."""

import sys

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

from sklearn_mgmm import io

BANDS = np.random.default_rng(0).integers(0, 5, (3, 32, 48), dtype=np.uint8)
NORTH_UP = Affine(30, 0, 500_000, 0, -20, 4_100_000)
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def create(path, bands, **options):
    count, height, width = bands.shape
    options = {"crs": "EPSG:32633", "transform": NORTH_UP, **options}
    target = rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **options
    )
    target.write(bands)
    return target


def assert_masked_as_in_gdal(path):
    with rasterio.open(path) as source:
        expected = source.dataset_mask() == 0
    assert 0 < expected.mean() < 1
    assert_array_equal(np.ma.getmaskarray(io.read_stack(path))[0, ..., 0], expected)


@pytest.mark.parametrize(
    ("dtype", "no_data"),
    [
        ("u1", 255),
        ("u1", 0),
        ("i2", 32767),
        ("i2", -32768),
        ("u4", 2**32 - 1),
        ("f4", -3.4e38),
        ("f4", float(np.finfo("f4").min)),
        ("f4", -9999.9),
        ("f4", np.nan),
        ("f8", float(np.finfo("f8").min)),
    ],
)
def test_no_data(path, dtype, no_data):
    bands = BANDS[:1].astype(dtype)
    bands[:, :5] = no_data
    create(path, bands, nodata=no_data).close()
    assert_masked_as_in_gdal(path)


@pytest.mark.parametrize(
    ("dtype", "value", "text", "n_masked"),
    [
        ("u1", 255, "255.0", 1),
        ("u1", 255, "-9999", 0),
        ("u1", 255, "nan", 0),
        ("f4", np.finfo("f4").min, "-3.40282e+38", 1),
    ],
)
def test_no_data_as_other_programs_write_it(path, dtype, value, text, n_masked):
    values = np.array([[0, 0, value]], dtype)
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, text)])
    assert np.ma.getmaskarray(io.read_image(path)).tolist() == [[0, 0, n_masked]]


def test_tiles_left_out_of_a_sparse_file_have_no_data(path):
    bands = BANDS[:1].astype("i2")
    bands[:, :16] = 32767
    create(path, bands, nodata=32767, sparse_ok=True, **TILES).close()
    assert_masked_as_in_gdal(path)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_palette_with_no_data(path, dtype):
    colors = {i: (50 * i, 7, 255 - i, 255) for i in range(5)}
    with create(
        path, BANDS[:1].astype(dtype), nodata=2, photometric="palette"
    ) as target:
        target.write_colormap(1, colors)
    assert_masked_as_in_gdal(path)
    known = BANDS[0] != 2
    expected = np.array(list(colors.values()))[BANDS[0], :3]
    assert_array_equal(io.read_image(path)[known], expected[known])
    assert_array_equal(io.read_labels(path), np.where(known, BANDS[0].astype(int), -1))


def test_no_data_in_ycbcr(path):
    bands = np.full((3, 32, 48), 128, np.uint8)
    bands[:, :16] = 0
    create(path, bands, nodata=0, compress="jpeg", photometric="ycbcr", **TILES).close()
    assert_masked_as_in_gdal(path)


@pytest.mark.parametrize("n_bands", [1, 3])
def test_an_internal_mask_beside_overviews(path, n_bands):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        create(path, BANDS[:n_bands]) as target,
    ):
        target.write_mask(BANDS[0] > 1)
        target.build_overviews([2, 4])
    assert io.read_stack(path).shape == (1, 32, 48, n_bands)
    assert_masked_as_in_gdal(path)


@pytest.mark.parametrize("point", ["Area", "Point"])
@pytest.mark.parametrize(
    ("crs", "transform", "unit"),
    [
        ("EPSG:32633", NORTH_UP, "m"),
        ("EPSG:4326", Affine(0.1, 0, 12, 0, -0.1, 50), "degree"),
        ("+proj=laea +lat_0=52 +lon_0=10", Affine(24, 12, 900, 18, -16, 700), "m"),
    ],
)
def test_labels_keep_their_place(path, tmp_path, crs, transform, unit, point):
    with create(path, BANDS, crs=crs, transform=transform) as target:
        target.update_tags(AREA_OR_POINT=point)
        target.set_band_description(1, "blue")
    found, labels = io.read_file(path), BANDS[0].astype(int) - 1
    io.write_labels(tmp_path / "b.tif", labels, like=found)
    with rasterio.open(path) as source, rasterio.open(tmp_path / "b.tif") as result:
        assert (result.crs, result.transform) == (source.crs, source.transform)
        assert_array_equal(result.read(1, masked=True).mask, labels < 0)
        assert_array_equal(result.read(1), labels)
        assert_allclose(found.affine @ [0, 5, 7, 1], source.xy(5, 7))
        assert_allclose(found.spacing, source.res[::-1])
    assert found.unit == unit


def test_control_points_and_band_names(path, tmp_path):
    points = [GroundControlPoint(r, c, 3 * c, -r) for r, c in [(0, 0), (9, 0), (0, 9)]]
    with create(path, BANDS[:2], transform=None, gcps=points) as target:
        target.set_band_description(2, "près & loin")
    assert io.read_file(path).channels == ("", "près & loin")
    io.write_labels(tmp_path / "b.tif", BANDS[0], like=path)
    with rasterio.open(tmp_path / "b.tif") as result:
        assert [point.x for point in result.gcps[0]] == [0, 0, 27]


def test_scale_offset_and_a_mask_in_a_sidecar(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), create(path, BANDS[:1]) as target:
        target.write_mask(BANDS[0] > 1)
        target.scales, target.offsets = [0.5], [-3]
    assert_masked_as_in_gdal(path)
    assert_allclose(io.read_image(path).data, BANDS[0] / 2 - 3)


def test_a_world_file_places_a_plain_tiff_and_needs_the_extra(path, monkeypatch):
    tifffile.imwrite(path, BANDS[0])
    path.with_suffix(".tfw").write_text("10\n0\n0\n-10\n605\n995\n")
    assert_allclose(io.read_file(path).affine @ [0, 1, 2, 1], [625, 985])
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ValueError, match=r"pip install .sklearn-mgmm\[geo\]"):
        io.read_image(path)


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        # Mercator stretches lengths by 2 at 60° north, on a sphere.
        ("EPSG:3857", Affine(10, 0, 0, 0, -10, 8_399_738), 32 * 48 * 25),
        ("EPSG:4326", Affine(7.5, 0, -180, 0, -5.625, 90), 510.07e12),  # the Earth
        ("EPSG:2263", Affine(10, 0, 1e6, 0, -10, 2e5), 32 * 48 * 3.048**2),  # feet
    ],
)
def test_areas_are_on_the_ground(path, crs, transform, area):
    create(path, BANDS, crs=crs, transform=transform).close()
    sizes, unit = io.read_file(path).pixel_sizes()
    assert (sizes.sum(), unit) == (pytest.approx(area, 4e-3), "m^2")


def test_a_satellites_disc_has_areas_though_its_corners_are_in_space(path):
    crs = "+proj=geos +h=35785831"
    create(
        path, BANDS, crs=crs, transform=Affine(23e4, 0, -552e4, 0, -34e4, 544e4)
    ).close()
    sizes, unit = io.read_file(path).pixel_sizes()
    assert (sizes[16, 24], unit) == (pytest.approx(23e4 * 34e4, 0.02), "m^2")


def test_a_gap_in_one_band_masks_the_pixel(path):
    bands = BANDS.astype("u2")
    bands[1, :5] = 65535
    create(path, bands, nodata=65535).close()
    assert_array_equal(io.read_image(path).mask[..., 0], bands[1] == 65535)

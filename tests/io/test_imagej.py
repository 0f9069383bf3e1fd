import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_mgmm import io

STORED = np.random.default_rng(0).integers(1, 3000, (64, 48), dtype=np.uint16)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"cf": 0, "c0": -1024, "c1": 0.5}, STORED / 2 - 1024),
        ({"cf": 1, "c0": 1, "c1": 0, "c2": 2}, 1 + 2.0 * STORED * STORED),
        ({"cf": 5, "c0": 3, "c1": 0.5}, 3 * STORED**0.5),
    ],
)
def test_values_are_calibrated(tmp_path, tags, expected):
    tifffile.imwrite(tmp_path / "a.tif", STORED, imagej=True, metadata=tags)
    assert_allclose(io.read_image(tmp_path / "a.tif"), expected, 1e-6)


def test_an_inverting_table_leaves_the_values(tmp_path):
    options = {"photometric": "miniswhite", "description": "ImageJ=1.53t\n"}
    tifffile.imwrite(tmp_path / "a.tif", STORED, metadata=None, **options)
    assert_array_equal(io.read_image(tmp_path / "a.tif"), STORED)


@pytest.mark.parametrize(
    ("name", "factor"), [("b.png", 1), ("b.tif", 1), ("b.nii", 1e-6)]
)
def test_the_labels_of_one_plane_keep_its_pixel_size(tmp_path, name, factor):
    options = {"resolution": (4, 2), "metadata": {"unit": "nm"}}
    tifffile.imwrite(tmp_path / "a.tif", STORED, imagej=True, **options)
    io.write_labels(tmp_path / name, STORED > 9, like=tmp_path / "a.tif")
    found = io.read_file(tmp_path / name)
    assert_allclose(found.spacing, factor * np.array([0.5, 0.25]))
    assert found.unit == ("nm" if factor == 1 else "mm")


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STORED, compression=compression, rowsperstrip=8)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        io.read_image(path)


def test_a_sound_file_of_an_unknown_compression_is_not_called_damaged(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STORED)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(32809)
    with pytest.raises(ValueError, match="THUNDERSCAN, is not supported"):
        io.read_image(tmp_path / "a.tif")

"""From a scientist's files to results, checked with nibabel, rasterio and skimage."""

import csv
import os

import nibabel
import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.transform import Affine
from skimage.measure import regionprops_table

from sklearn_mgmm import StudentTSVGMM, cli, io
from sklearn_mgmm.datasets import make_phantom

IMAGE, TRUTH = make_phantom((64, 80), 3, noise=0.2, blur=6, random_state=0)
VOLUME, TISSUES = make_phantom((20, 24, 16), 3, noise=0.2, blur=3, random_state=0)
AFFINE = np.array([[-1, 0, 0, 9], [0, 2, 0, -8], [0, 0, 3, 7], [0, 0, 0, 1.0]])


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return cli.main(["segment", *line.split(), "--out", "out"])


def save_nifti(name, values, affine=AFFINE):
    nibabel.Nifti1Image(np.float32(values), affine).to_filename(name)


def save_png(name, values):
    Image.fromarray(np.uint8(values)).save(name)


def scatter(labels, unknown):
    return np.where(
        np.random.default_rng(0).random(labels.shape) < 0.02, labels, unknown
    )


def test_a_masked_nifti_volume(monkeypatch):
    spacings, fit = [], StudentTSVGMM.fit

    def spy(self, X, y=None, seeds=None):
        spacings.append(self.spacing)
        return fit(self, X, y, seeds)

    monkeypatch.setattr(StudentTSVGMM, "fit", spy)
    inside = np.pad(np.ones((14, 18, 10), bool), 3)
    save_nifti("head.nii.gz", VOLUME)
    save_nifti("mask.nii", inside)
    assert run(". --mask mask.nii --classes 3 --table --probabilities") == 0
    assert spacings == [(1, 2, 3)]
    assert len(os.listdir("out")) == 4

    result = nibabel.load("out/head.labels.nii.gz")
    labels = np.asarray(result.dataobj)
    assert_array_equal(result.affine, AFFINE)
    assert_array_equal(labels >= 0, inside)
    assert np.mean(labels[inside] == TISSUES[inside]) > 0.95
    maps = nibabel.load("out/head.probabilities.nii.gz")
    assert_array_equal(maps.affine, AFFINE)
    assert_allclose(maps.get_fdata().sum(axis=3), inside, atol=1e-5)
    assert_array_equal(maps.get_fdata().argmax(axis=3)[inside], labels[inside])

    table = pd.read_csv("out/head.labels.csv")
    asked = ["area", "centroid", "intensity_mean"]
    expected = pd.DataFrame(regionprops_table(labels + 1, VOLUME, asked))
    centroids = expected.filter(like="centroid")
    assert table["label"].tolist() == [0, 1, 2]
    assert_allclose(table["pixels"], expected["area"])
    assert_allclose(table["size"], 6 * expected["area"])
    assert_allclose(table[["centroid_i", "centroid_j", "centroid_k"]], centroids)
    world = nibabel.affines.apply_affine(AFFINE, centroids)
    assert_allclose(table.filter(like="world"), world, atol=1e-6)
    assert_allclose(table["mean"], expected["intensity_mean"], atol=1e-5)
    assert set(table["unit"]) == {"mm^3"}


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("method", ["--classes 3 --probabilities", "--regions 4"])
def test_a_geotiff_of_five_bands(method, start):
    noise = np.random.default_rng(0).normal(0, 20, (5, 64, 80))
    bands = np.int16(TRUTH * np.c_[[100, 300, -50, 200, 90]][..., None] + noise)
    bands[:, :9] = 32767
    place = {"crs": "EPSG:32633", "transform": Affine(10, 0, 5e5, 0, -10, 4e6)}
    with rasterio.open(
        "map.tif", "w", "GTiff", 80, 64, 5, dtype="int16", nodata=32767, **place
    ) as target:
        target.write(bands)
    assert run(f"map.tif {method} --table --start-label {start}") == 0
    with rasterio.open("out/map.labels.tif") as result:
        assert (result.crs, result.transform) == tuple(place.values())
        labels = result.read(1, masked=True)
    assert_array_equal(labels.mask, bands[0] == 32767)
    table = pd.read_csv("out/map.labels.csv")
    assert table["label"].tolist() == list(range(start, labels.max() + 1))
    assert table["size"].sum() == pytest.approx(
        100 * 55 * 80 / 0.9996**2, 1e-5
    )  # UTM's scale
    assert table["mean_band1"][0] == pytest.approx(
        bands[1][labels.data == start].mean()
    )
    if "classes" in method:
        with rasterio.open("out/map.probabilities.tif") as result:
            assert (result.crs, result.transform) == tuple(place.values())
            maps = result.read(masked=True)
        assert_array_equal(maps.mask[0], labels.mask)
        assert (maps.argmax(axis=0) + start == labels).all()


def test_a_stack_whose_names_could_be_formulas():
    names = ["=1+1", "a,b;=2+2"]
    stack = np.float32(np.stack([VOLUME, TISSUES + VOLUME[::-1] / 20], axis=1))
    sizes = {
        f"PhysicalSize{axis}": size
        for axis, size in zip("XYZ", (1, 1, 2.5), strict=True)
    }
    units = {f"{name}Unit": "=um" for name in sizes}
    metadata = {"axes": "ZCYX", "Channel": {"Name": names}, **sizes, **units}
    tifffile.imwrite("cells.ome.tif", stack, metadata=metadata)
    assert run("cells.ome.tif --classes 3 --table --probabilities") == 0
    with tifffile.TiffFile("out/cells.ome.probabilities.tif") as tiff:
        assert (tiff.series[0].axes, tiff.series[0].shape) == ("ZCYX", (20, 3, 24, 16))
        assert tiff.imagej_metadata["spacing"] == 2.5
        assert_array_equal(
            tiff.asarray().argmax(axis=1), tifffile.imread("out/cells.ome.labels.tif")
        )
    with open("out/cells.ome.labels.csv", newline="") as file:
        header, first, *_ = csv.reader(file)
    assert header[-3:] == ["mean_=1+1", "mean_a,b =2+2", "unit"]
    assert first[-1] == "'=um^3"


@pytest.mark.parametrize("method", ["", "--classes auto", "--start-label 1"])
@pytest.mark.parametrize("drawn", [True, False])
def test_seeds_keep_their_numbers(method, drawn):
    wanted = np.array([7, 2, 7] if drawn else [3, 0, 3])[TRUTH]
    tifffile.imwrite("a.tif", IMAGE)
    if drawn:
        save_png("seeds.png", scatter(wanted, 0))
    else:
        io.write_labels("seeds.png", scatter(wanted, -1))
    assert run(f"a.tif --seeds seeds.png {method}") == 0
    wanted += "start" in method and not drawn
    assert np.mean(io.read_labels("out/a.labels.png") == wanted) > 0.93


def test_classes_from_one_image_keep_their_meaning(capsys):
    other, truth = make_phantom((50, 70), 2, noise=0.2, blur=6, random_state=1)
    tifffile.imwrite("first.tif", IMAGE)
    tifffile.imwrite("bright.tif", other + 1)
    save_png("photo.png", np.dstack([TRUTH] * 3))
    assert run("bright.tif photo.png --fit-on first.tif --classes 3 --table") == 1
    assert "photo.png: it is an RGB image, but" in capsys.readouterr().err
    assert np.mean(io.read_labels("out/bright.labels.png") == truth + 1) > 0.98
    assert pd.read_csv("out/bright.labels.csv")["pixels"][0] < 20


@pytest.mark.parametrize("option", ["--mask", "--seeds"])
@pytest.mark.parametrize("method", ["", "--classes 2", "--fit-on a.tif"])
def test_a_guide_of_another_shape_gets_one_line(capsys, option, method):
    tifffile.imwrite("a.tif", IMAGE)
    save_png("guide.png", TRUTH.T)
    assert run(f"a.tif {option} guide.png {method}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in ("(64, 80)", "(80, 64)", "guide.png"))


def test_a_mask_in_another_orientation_is_refused(capsys):
    save_nifti("head.nii", VOLUME)
    save_nifti("flipped.nii", TISSUES, AFFINE * [-1, 1, 1, 1])
    save_nifti("placeless.nii", TISSUES, np.eye(4))
    assert run("head.nii --classes 2 --mask flipped.nii") == 1
    assert "another orientation" in capsys.readouterr().err
    assert run("head.nii --classes 2 --mask placeless.nii") == 0


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--mask empty.png", "empty.png: this mask has no pixel"),
        ("--seeds empty.png", "empty.png: no pixel is marked"),
        ("--seeds a.tif", "a.tif: a label map holds whole numbers"),
        ("--fit-on missing.png", "missing.png: No such file"),
    ],
)
def test_a_useless_guide_is_named(capsys, option, cause):
    tifffile.imwrite("a.tif", IMAGE)
    save_png("empty.png", 0 * TRUTH)
    assert run(f"a.tif {option}") == 1
    assert capsys.readouterr().err.startswith(f"error: {cause}")


def test_earlier_labels_as_a_mask_are_used_and_never_replaced(capsys):
    tifffile.imwrite("a.tif", IMAGE)
    os.mkdir("out")
    io.write_labels("out/a.labels.png", TRUTH - 1)
    assert run("a.tif --mask out/a.labels.png --overwrite") == 1
    assert "would replace the input" in capsys.readouterr().err
    os.rename("out/a.labels.png", "mask.png")
    assert run("a.tif --mask mask.png") == 0
    assert_array_equal(io.read_labels("out/a.labels.png") >= 0, TRUTH == 2)

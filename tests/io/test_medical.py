"""SimpleITK and nibabel write the inputs and check the results."""

import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_mgmm import cli, io

VOLUME = np.random.default_rng(0).integers(-999, -900, (6, 10, 12), dtype=np.int16)
VOLUME[:, 5:] += 1000


def scan(values=VOLUME):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing((0.5, 0.7, 3))
    image.SetOrigin((10, -20, 30))
    image.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
    return image


def write_series(folder, slices=range(6), series="1.2.3", tilt=0):
    folder.mkdir(exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    for k in slices:
        plane = scan()[:, :, k]
        plane.SetMetaData("0008|0060", "CT")
        plane.SetMetaData("0020|000e", series)
        plane.SetMetaData("0020|0032", f"{10 + tilt * k}\\-20\\{30 + 3 * k}")
        plane.SetMetaData("0020|0037", "0\\-1\\0\\1\\0\\0")
        writer.SetFileName(str(folder / f"{series[-1]}_{9 - k}"))
        writer.Execute(plane)


def assert_in_place(path):
    result = sitk.ReadImage(str(path))
    assert_allclose(
        result.TransformIndexToPhysicalPoint((3, 4, 5)),
        scan().TransformIndexToPhysicalPoint((3, 4, 5)),
        atol=1e-4,
    )
    assert_array_equal(sitk.GetArrayFromImage(result), VOLUME > -500)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mhd", "series"])
def test_labels_lie_where_the_scan_does(tmp_path, name):
    path = tmp_path / name
    write_series(path) if name == "series" else sitk.WriteImage(scan(), str(path))
    source = io.read_file(path)
    assert_array_equal(source.image, VOLUME)
    assert_allclose(source.spacing, (3, 0.7, 0.5))
    words = ["segment", str(tmp_path), "--classes", "2", "--probabilities"]
    assert cli.main([*words, "--out", str(tmp_path / "out")]) == 0
    assert_in_place(next(tmp_path.glob("out/*.labels.nrrd")))
    io.write_labels(tmp_path / "b.mha", VOLUME > -500, like=source)
    assert_in_place(tmp_path / "b.mha")


def test_a_nifti_mask_fits_a_dicom_series(tmp_path):
    write_series(tmp_path / "ct")
    inside = np.indices(VOLUME.shape)[2] > 3
    sitk.WriteImage(scan(np.uint8(inside)), str(tmp_path / "mask.nii"))
    words = [
        "segment",
        tmp_path / "ct",
        "--mask",
        tmp_path / "mask.nii",
        "--classes",
        2,
    ]
    assert cli.main([*map(str, words), "--out", str(tmp_path)]) == 0
    assert_array_equal(io.read_labels(tmp_path / "ct.labels.nrrd") >= 0, inside)


def test_a_tilted_gantry_does_not_change_a_voxels_volume(tmp_path):
    write_series(tmp_path, tilt=1)
    source = io.read_file(tmp_path)
    assert source.pixel_sizes() == (pytest.approx(0.5 * 0.7 * 3), "mm^3")
    assert_allclose(source.affine @ [5, 0, 0, 1], [-15, 20, 45], atol=1e-4)


def test_a_series_with_a_gap_or_beside_another_is_refused(tmp_path):
    write_series(tmp_path, [0, 1, 2, 4, 5])
    with pytest.raises(ValueError, match="not evenly spaced"):
        io.read_file(tmp_path)
    write_series(tmp_path, series="1.2.4")
    with pytest.raises(ValueError, match="2 DICOM series"):
        io.read_file(tmp_path)
    assert_array_equal(io.read_image(tmp_path / "4_9"), VOLUME[0])


@pytest.mark.parametrize(
    ("kind", "name"),
    [("MGHImage", "a.mgz"), ("Nifti1Pair", "a.hdr"), ("Spm2AnalyzeImage", "a.img")],
)
def test_the_other_formats_of_nibabel(tmp_path, kind, name):
    affine = np.diag([-1.0, 2, 3, 1])
    getattr(nibabel, kind)(VOLUME, affine).to_filename(tmp_path / name)
    assert_array_equal(io.read_image(tmp_path / name), VOLUME)
    words = ["segment", str(tmp_path), "--classes", "2", "--out", str(tmp_path / "out")]
    assert cli.main(words) == 0
    result = nibabel.load(tmp_path / "out/a.labels.nii.gz")
    assert_allclose(result.affine, nibabel.load(tmp_path / name).affine, atol=1e-5)
    assert_array_equal(result.dataobj, VOLUME > -500)


def test_numpy_files_are_read_but_never_unpickled(tmp_path):
    for array in (
        VOLUME,
        VOLUME[0],
        VOLUME[..., :2],
        np.dstack([VOLUME, VOLUME])[..., None].repeat(2, 3),
    ):
        np.save(tmp_path / "a.npy", array)
        assert_array_equal(io.read_image(tmp_path / "a.npy"), array)
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="no whole array of numbers"):
        io.read_image(tmp_path / "a.npy")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    sitk.WriteImage(scan(), str(tmp_path / "a.nrrd"))
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    with pytest.raises(ValueError, match=r"pip install .sklearn-mgmm\[medical\]"):
        io.read_image(tmp_path / "a.nrrd")

"""Objects, summaries, time series and channels, from files to tables."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from sklearn_mgmm import cli, io
from sklearn_mgmm.datasets import make_phantom

Y, X = np.indices((48, 96))


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return cli.main(["segment", *line.split(), "--out", "out"])


def cells(n):
    """A row of touching discs, and its picture."""
    mask = np.any([np.hypot(Y - 24, X - 16 * i - 14) < 9.5 for i in range(n)], axis=0)
    return mask, np.random.default_rng(n).normal(100 + 100 * mask, 5).astype(np.uint16)


def save(name, values, **tags):
    tags = {"unit": "um", **tags}
    tifffile.imwrite(name, values, imagej=True, resolution=(2, 2), metadata=tags)


def test_objects_are_counted_and_summed_up():
    save("=a.tif", cells(3)[1])
    save("b.tif", cells(5)[1])
    assert run("=a.tif b.tif --classes 2 --start-label 1 --objects 2 --table") == 0
    assert_array_equal(io.read_labels("out/b.objects.png") > 0, cells(5)[0])
    objects = pd.read_csv("out/b.objects.csv")
    assert_allclose(np.sort(objects.world_x), 7 + 8 * np.arange(5), atol=0.3)
    assert objects["size"].sum() == cells(5)[0].sum() / 4
    assert set(objects.unit) == {"um^2"}

    summary = pd.read_csv("out/summary.csv")
    assert summary.image.tolist() == ["'=a.tif"] * 2 + ["b.tif"] * 2
    assert_array_equal(summary.objects, [np.nan, 3, np.nan, 5])
    assert summary.share[3] == pytest.approx(cells(5)[0].mean())


def test_an_earlier_summary_is_kept_and_a_wrong_label_is_named(capsys):
    for name in "abcd":
        save(f"{name}.tif", cells(2)[1])
    assert run("a.tif b.tif --classes 2 --table") == 0
    before = Path("out/summary.csv").read_bytes()
    assert run("c.tif d.tif --classes 2 --table") == 1
    assert Path("out/summary.csv").read_bytes() == before
    assert run("a.tif --classes 2 --objects 7 --overwrite") == 1
    assert "--objects 7 is none of its labels, [0, 1]" in capsys.readouterr().err


@pytest.mark.parametrize("n_planes", [1, 3])
def test_a_time_series_is_labelled_frame_by_frame(n_planes):
    masks, frames = (
        np.array(each) for each in zip(*map(cells, [1, 4, 2]), strict=True)
    )
    stacks = frames[:, None].repeat(n_planes, axis=1)
    save("a.tif", stacks, axes="TZYX", finterval=2.5, tunit="min", spacing=3)
    assert run("a.tif --classes 2 --objects 1 --table --probabilities") == 0
    result = io.read_file("out/a.labels.tif")
    assert (result.n_frames, result.interval, result.time_unit) == (3, 2.5, "min")
    assert_array_equal(result.image, masks[:, None].repeat(n_planes, axis=1).squeeze())

    rows = pd.read_csv("out/a.labels.csv").query("label == 1")
    assert rows.time_min.tolist() == [0, 2.5, 5]
    voxel = 0.25 if n_planes == 1 else 0.25 * 3 * n_planes
    assert_allclose(rows["size"], voxel * masks.sum(axis=(1, 2)))
    assert np.bincount(pd.read_csv("out/a.objects.csv").frame).tolist() == [1, 4, 2]


def test_files_may_be_the_channels_of_one_image():
    truth = make_phantom((16, 24, 24), 4, blur=3, random_state=0)[1]
    for name, tones in ("t1.nii", truth // 2), ("t2.nii", truth % 2):
        values = np.random.default_rng(0).normal(tones, 0.05)
        nibabel.Nifti1Image(values, np.eye(4)).to_filename(name)
    assert run("t1.nii t2.nii --channels --classes 4 --table --no-shading") == 0
    table = pd.read_csv("out/t1.labels.csv")
    assert sorted((2 * table.mean_t1 + table.mean_t2).round()) == [0, 1, 2, 3]
    assert not Path("out/t2.labels.nii.gz").exists()


def test_shared_classes_match_channels_by_name(capsys):
    mask, image = cells(3)
    planes = {"DAPI": image, "GFP": 300 - image, "RFP": image}
    for name, order in ("a", "DAPI GFP"), ("b", "GFP DAPI"), ("c", "RFP GFP"):
        tags = {"axes": "CYX", "Channel": {"Name": order.split()}}
        values = np.array([planes[each] for each in order.split()])
        tifffile.imwrite(f"{name}.tif", values, ome=True, metadata=tags)
    assert run("b.tif c.tif --fit-on a.tif --classes 2") == 1
    assert_array_equal(io.read_labels("out/b.labels.png"), mask)
    assert "its channels are RFP, GFP" in capsys.readouterr().err


def test_the_exposure_may_be_fitted_for_each_image():
    mask, image = cells(3)
    save("a.tif", image)
    save("dim.tif", image // 2)
    assert run("dim.tif --fit-on a.tif --classes 2 --exposure each") == 0
    assert_array_equal(io.read_labels("out/dim.labels.png"), mask)


def test_a_lossy_mask_is_cut_at_half_and_lossy_seeds_are_refused(capsys):
    inside = np.hypot(Y - 24, X - 30) < 20
    save("a.tif", cells(3)[1])
    Image.fromarray(np.uint8(inside) * 255).save("m.jpg", quality=90)
    assert run("a.tif --mask m.jpg --classes 2") == 0
    assert_array_equal(io.read_labels("out/a.labels.png") >= 0, inside)
    assert run("a.tif --seeds m.jpg --overwrite") == 1
    assert "lossy" in capsys.readouterr().err


def test_zero_is_a_label_wherever_a_seed_file_has_unknown_pixels():
    mask, image = cells(5)
    save("a.tif", image)
    io.write_labels("seeds.tif", np.where(X < 80, mask, -1))
    assert run("a.tif --seeds seeds.tif --classes auto") == 0
    assert np.mean(io.read_labels("out/a.labels.png") == mask) > 0.99


@pytest.mark.parametrize(("shift", "status"), [(0.2, 0), (0.3, 1)])
def test_a_mask_may_miss_by_half_a_voxel_on_each_axis(shift, status):
    affine = np.diag([0.5, 0.5, 5, 1])
    volume = np.dstack([cells(2)[1]] * 5)
    nibabel.Nifti1Image(volume, affine).to_filename("a.nii")
    affine[:3, 3] = shift, 0, 2
    nibabel.Nifti1Image(volume, affine).to_filename("m.nii")
    assert run("a.nii --mask m.nii --classes 2") == status


def test_a_mirrored_mask_is_refused_even_if_its_affine_is_the_identity():
    affine = np.diag([-1.0, 1, 1, 1])
    affine[0, 3] = 47
    scan = nibabel.Nifti1Image(np.dstack([cells(2)[1]] * 5), affine)
    scan.to_filename("a.nii")
    nibabel.as_closest_canonical(scan).to_filename("m.nii")
    assert run("a.nii --mask m.nii --classes 2") == 1


def test_a_mask_that_is_a_pair_of_files_is_not_labelled():
    for name in "a.img", "m.img":
        nibabel.Nifti1Pair(cells(2)[1], np.eye(4)).to_filename(name)
    assert run(". --mask m.img --classes 2") == 0
    assert not list(Path("out").glob("m.*"))

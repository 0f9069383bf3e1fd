import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_mgmm import io
from sklearn_mgmm.io._read import was_written_here

AFFINE = np.array([[0, -2, 0, 90], [0.5, 0, 0, -7], [0, 0, 3, 11], [0, 0, 0, 1]])


def volume(shape):
    return np.random.default_rng(0).normal(500, 90, shape)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize(
    ("shape", "result", "spacing"),
    [
        ((5, 6, 3), (5, 6, 3), (0.5, 2, 3)),
        ((5, 6, 7, 1), (5, 6, 7, 1), (0.5, 2, 3)),
        ((5, 6, 7, 2), (5, 6, 7), (0.5, 2, 3)),
        ((5, 1, 7), (5, 1, 7), (0.5, 3)),
        ((5, 6), (5, 6), (0.5, 2)),
    ],
)
def test_labels_keep_shape_and_affine(tmp_path, kind, suffix, shape, result, spacing):
    # Floats stored as scaled integers, in the other byte order.
    header = kind.header_class(endianness=">")
    image = kind(volume(shape), AFFINE, header, dtype=np.int16)
    image.set_qform(AFFINE, "scanner")
    image.set_sform(AFFINE, "mni")
    image.to_filename(path := tmp_path / f"a{suffix}")
    source = io.read_file(path)
    assert_allclose(source.image, volume(shape).squeeze(), atol=0.1)
    assert (source.spacing, source.unit) == (spacing, "mm")

    labels = (source.stack[..., 0].reshape(source.shape) // 100).astype(int) - 3
    io.write_labels(target := tmp_path / f"b{suffix}", labels.clip(-1), like=source)
    written = nibabel.load(target)
    assert_array_equal(written.get_fdata(), labels.clip(-1).reshape(result))
    assert_array_equal(written.affine, AFFINE)
    assert (written.header["qform_code"], written.header["sform_code"]) == (1, 4)
    assert written.get_data_dtype().kind == "i"
    assert_array_equal(io.read_labels(target), labels.clip(-1))
    assert was_written_here(target)
    assert not was_written_here(path)


def test_colour_voxels(tmp_path):
    colors = volume((4, 5, 6, 3)).astype(int).astype(np.uint8)
    packed = colors.view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.Nifti1Image(packed, AFFINE).to_filename(tmp_path / "a.nii")
    assert_array_equal(io.read_image(tmp_path / "a.nii"), colors)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("share", [0, 0.05, 0.9])
def test_a_truncated_file_is_named(tmp_path, name, share):
    nibabel.Nifti1Image(volume((5, 6, 7)), AFFINE).to_filename(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name}: it is truncated"):
        io.read_image(path)


def test_the_limit_is_checked_from_the_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((600, 600, 600))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(ValueError, match="limit of 150,000,000"):
        io.read_image(tmp_path / "a.nii")

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from sklearn_mgmm import io

STACK = np.random.default_rng(0).integers(1, 256, (10, 24, 32), dtype=np.uint8)
PHOTO = np.moveaxis(STACK[:3], 0, -1)
GRAYS = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("marked", [0, 1])
@pytest.mark.parametrize("order", [1, -1])
def test_a_thumbnail_is_passed_over(path, metadata, marked, order):
    with tifffile.TiffWriter(path) as writer:
        for image, kind in [(PHOTO[::2, ::2], marked), (STACK[0], 0)][::order]:
            writer.write(image, subfiletype=kind, metadata=metadata)
    assert_array_equal(io.read_image(path), STACK[0])


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("odd", [0, 1, 4])
def test_planes_of_another_compression_keep_their_place(path, metadata, odd):
    with tifffile.TiffWriter(path) as writer:
        for z, plane in enumerate(STACK):
            writer.write(
                plane, compression="zlib" if z == odd else None, metadata=metadata
            )
    assert_array_equal(io.read_image(path), STACK)


def test_planes_appended_in_blocks(path):
    for block in (STACK[:2], STACK[2:4], STACK[4:9], STACK[9]):
        tifffile.imwrite(path, block, append=True)
    assert_array_equal(io.read_image(path), STACK)


@pytest.mark.parametrize(
    ("name", "second", "cause"),
    [
        ("a.ome.tif", STACK[1], "2 separate OME images"),
        ("a.tif", STACK[1, 1:], "differ in size"),
        ("a.tif", PHOTO, "differ in size"),
    ],
)
def test_separate_images_are_refused(tmp_path, name, second, cause):
    with tifffile.TiffWriter(tmp_path / name) as writer:
        writer.write(STACK[0])
        writer.write(second)
    with pytest.raises(ValueError, match=cause):
        io.read_image(tmp_path / name)


@pytest.mark.parametrize("axes", ["YXC", "CYX", "ZYXC", "CZYX", "XYZ"])
def test_named_axes(path, axes):
    sizes = {"Z": 2, "Y": 6, "X": 7, "C": 5}
    order = [axis for axis in "ZYXC" if axis in axes]
    image = STACK.ravel()[: np.prod([sizes[axis] for axis in order])]
    image = image.reshape([sizes[axis] for axis in order])
    stored = image.transpose([order.index(axis) for axis in axes])
    tifffile.imwrite(path, stored, photometric="minisblack", metadata={"axes": axes})
    assert_array_equal(io.read_image(path), image)


def test_channels_of_unknown_order_do_not_pass_as_planes(path):
    tifffile.imwrite(path, STACK, description="<?xml ?><OME <</OME>", metadata=None)
    with pytest.raises(ValueError, match="OME metadata is damaged"):
        io.read_image(path)


def test_an_imagej_colour_table_is_not_data(path):
    hyperstack = STACK[:6].reshape(2, 3, 24, 32)
    options = {"imagej": True, "colormap": GRAYS[:, ::-1]}
    tifffile.imwrite(path, hyperstack, metadata={"axes": "ZCYX"}, **options)
    source = io.read_file(path)
    assert_array_equal(source.stack, np.moveaxis(hyperstack, 1, -1))
    assert source.channels == ()


def test_alpha_among_other_extra_samples(path):
    alpha = np.uint8(255) * (STACK[3] > 99)
    samples = np.dstack([PHOTO, alpha, STACK[4]])
    extras = ["unassalpha", "unspecified"]
    tifffile.imwrite(path, samples, photometric="rgb", extrasamples=extras)
    image = io.read_image(path)
    assert_array_equal(image.data, np.delete(samples, 3, axis=2))
    assert_array_equal(image.mask[..., 0], alpha == 0)


@pytest.mark.parametrize(("dtype", "top"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_premultiplied_alpha_is_divided_out(path, dtype, top):
    alpha = np.linspace(0.5, 1, 32)[:, None] * np.ones((24, 1, 1))
    samples = np.dstack([PHOTO / 255 * alpha, alpha]) * top
    samples = (samples if top == 1 else samples.round()).astype(dtype)
    tifffile.imwrite(path, samples, photometric="rgb", extrasamples=["assocalpha"])
    assert_allclose(io.read_image(path) / top, PHOTO / 255, atol=0.01)


def test_white_is_zero_in_floats(path):
    tifffile.imwrite(path, STACK[0] / 255, photometric="miniswhite")
    assert_allclose(io.read_image(path), 1 - STACK[0] / 255)


@pytest.mark.parametrize("compression", ["group3", "group4", "raw"])
@pytest.mark.parametrize("photometric", [0, 1])
def test_fax_pages(path, compression, photometric):
    first, *others = map(Image.fromarray, STACK[:2] > 99)
    options = {"compression": compression, "tiffinfo": {262: photometric}}
    first.save(path, save_all=True, append_images=others, **options)
    assert_array_equal(io.read_image(path), STACK[:2] > 99, strict=True)


@pytest.mark.parametrize("mode", ["CMYK", "P"])
@pytest.mark.parametrize("orientation", [1, 3, 5, 6, 8])
def test_other_colours_are_turned_once(path, mode, orientation):
    image = Image.fromarray(PHOTO).convert(mode)
    image.getexif()[274] = orientation
    image.save(path, exif=image.getexif(), compression="tiff_lzw")
    expected = ImageOps.exif_transpose(image).convert("RGB")
    assert_array_equal(io.read_image(path), expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("YCbCr", "tiff_lzw"), ("YCbCr", "jpeg"), ("LAB", "raw")],
)
def test_luma_and_chroma_become_rgb(path, mode, compression):
    image = Image.new("RGB", (16, 16), (200, 40, 90)).convert(mode)
    image.save(path, compression=compression)
    assert_allclose(io.read_image(path)[8, 8], [200, 40, 90], atol=4)


def test_a_sensor_mosaic_is_refused_by_name(path):
    tifffile.imwrite(path, STACK[0], photometric="cfa")
    with pytest.raises(ValueError, match="stored as CFA"):
        io.read_image(path)


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (4, 2),
            "metadata": {"axes": "ZYX", "spacing": 3, "unit": "micron"},
        },
        {
            "ome": True,
            "metadata": {
                "axes": "ZYX",
                "PhysicalSizeX": 0.25,
                "PhysicalSizeY": 0.5,
                "PhysicalSizeZ": 3000,
                "PhysicalSizeZUnit": "nm",
            },
        },
    ],
)
def test_a_stack_keeps_its_voxel_size(path, tmp_path, options):
    tifffile.imwrite(path, STACK, **options)
    assert io.read_file(path).spacing == pytest.approx((3, 0.5, 0.25))
    io.write_labels(tmp_path / "b.tif", STACK % 3, like=path)
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        assert tiff.series[0].axes == "ZYX"
        assert tiff.imagej_metadata["spacing"] == pytest.approx(3)
        assert tiff.imagej_metadata["unit"] == "um"
        tags = tiff.pages[0].tags
        assert [tags[f"{axis}Resolution"].value for axis in "XY"] == [(4, 1), (2, 1)]
        assert_array_equal(tiff.asarray(), STACK % 3)


def test_a_time_series_stays_one(path, tmp_path):
    metadata = {"axes": "TYX", "finterval": 0.5, "unit": "um"}
    tifffile.imwrite(path, STACK, imagej=True, resolution=(2, 2), metadata=metadata)
    assert io.read_file(path).spacing == (0.5, 0.5)
    io.write_labels(tmp_path / "b.tif", STACK % 3, like=path)
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        assert tiff.series[0].axes == "TYX"
        assert tiff.imagej_metadata["finterval"] == 0.5


@pytest.mark.parametrize("options", [{}, {"resolution": (72, 72)}])
def test_a_default_resolution_is_no_pixel_size(path, options):
    tifffile.imwrite(path, STACK[0], **options)
    assert io.read_file(path).spacing == ()


def test_a_png_map_keeps_the_pixel_size(path, tmp_path):
    tifffile.imwrite(path, STACK[0], resolution=(300, 600))
    io.write_labels(tmp_path / "b.png", STACK[0], like=path)
    assert_allclose(Image.open(tmp_path / "b.png").info["dpi"], (300, 600), atol=0.1)
    with pytest.raises(ValueError, match=r"\(32, 24\).*\(24, 32\)"):
        io.write_labels(tmp_path / "b.png", STACK[0].T, like=path)

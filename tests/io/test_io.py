import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from sklearn_mgmm import io
from sklearn_mgmm.io._read import was_written_here

RNG = np.random.default_rng(0)
PHOTO = RNG.integers(0, 256, (20, 30, 3), dtype=np.uint8)
DEEP = RNG.integers(0, 4096, (5, 20, 30, 3), dtype=np.uint16)
assert_equal = np.testing.assert_array_equal


def png_chunk(name, body):
    checksum = zlib.crc32(name + body)
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", checksum)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "webp"])
def test_lossless_formats_whatever_the_name(tmp_path, suffix):
    Image.fromarray(PHOTO).save(tmp_path / f"a.{suffix}", lossless=True)
    path = (tmp_path / f"a.{suffix}").rename(tmp_path / "été 1.JPG")
    assert_equal(io.read_image(path), PHOTO, strict=True)


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_palette_is_colours_or_indices(tmp_path, suffix):
    image = Image.fromarray(PHOTO).quantize(7)
    image.save(path := tmp_path / f"a.{suffix}")
    assert_equal(io.read_image(path), image.convert("RGB"))
    assert_equal(io.read_labels(path), image)


@pytest.mark.parametrize("image", [DEEP[0], DEEP[0, ..., 0]])
def test_sixteen_bit_png_keeps_every_level(tmp_path, image):
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(image.copy()))
    assert_equal(io.read_image(path), image, strict=True)


@pytest.mark.parametrize(
    ("suffix", "n_colors"),
    [("png", 1), ("png", 3), ("tif", 1), ("tif", 3), ("webp", 3)],
)
def test_only_full_transparency_is_masked(tmp_path, suffix, n_colors):
    alpha = np.tile(np.uint8([0, 1, 255]), (20, 10))
    image = Image.fromarray(np.dstack([PHOTO[..., :n_colors], alpha]))
    image.save(path := tmp_path / f"a.{suffix}", lossless=True)
    stack = io.read_stack(path)
    assert_equal(stack.mask[0].all(axis=-1), alpha == 0)
    assert_equal(stack.compressed(), PHOTO[alpha > 0, :n_colors].ravel())


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_transparent_colour_is_masked(tmp_path, suffix):
    grey = np.uint8([[0, 9, 200]])
    Image.fromarray(grey).save(path := tmp_path / f"a.{suffix}", transparency=9)
    assert io.read_stack(path).mask[0, 0, :, 0].tolist() == [False, True, False]


def test_transparent_level_of_a_sixteen_bit_png(tmp_path):
    content = imagecodecs.png_encode(np.uint16([[0, 999, 2000]]))
    transparency = png_chunk(b"tRNS", struct.pack(">H", 999))
    (path := tmp_path / "a.png").write_bytes(content[:33] + transparency + content[33:])
    assert io.read_image(path).tolist() == [[0, None, 2000]]


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk(tmp_path, suffix):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(io.read_image(path)[4, 4], [255, 0, 0], atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path, suffix, orientation):
    image = Image.fromarray(PHOTO[:2, :3].repeat(16, 0).repeat(16, 1))
    image.getexif()[0x0112] = orientation
    image.save(path := tmp_path / f"a.{suffix}", exif=image.getexif(), subsampling=0)
    np.testing.assert_allclose(
        io.read_image(path), ImageOps.exif_transpose(image), atol=5
    )


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    ("image", "photometric", "shape"),
    [
        (DEEP[0], "rgb", (1, 20, 30, 3)),
        (DEEP[0, ..., 0] * -1e-7, "minisblack", (1, 20, 30, 1)),
        (DEEP[:3, ..., 0], "minisblack", (3, 20, 30, 1)),
        (DEEP, "rgb", (5, 20, 30, 3)),
    ],
)
def test_tiff(tmp_path, image, photometric, shape, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, image, photometric=photometric, compression=compression)
    assert_equal(io.read_image(path), image, strict=True)
    assert io.read_stack(path).shape == shape


def test_tiff_layouts(tmp_path):
    for plane in DEEP[..., 0]:
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
    assert_equal(io.read_image(tmp_path / "appended.tif"), DEEP[..., 0])

    path = tmp_path / "a.tif"
    hyper = np.moveaxis(DEEP, -1, 1)
    tifffile.imwrite(path, hyper, imagej=True, metadata={"axes": "ZCYX"})
    assert_equal(io.read_image(path), DEEP)
    tifffile.imwrite(path, hyper, imagej=True, metadata={"axes": "TZYX"})
    assert_equal(io.read_image(path), hyper)
    tifffile.imwrite(path, hyper, photometric="minisblack", metadata={"axes": "AZYX"})
    with pytest.raises(ValueError, match=r"several stacks.*save each"):
        io.read_image(path)
    tifffile.imwrite(path, PHOTO[..., 0], photometric="miniswhite")
    assert_equal(io.read_image(path), 255 - PHOTO[..., 0])
    tifffile.imwrite(path, np.int16([[-9999, 3]]), extratags=[(42113, "s", 0, "-9999")])
    assert io.read_image(path).tolist() == [[None, 3]]


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "bmp", "webp", "tif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6, 0.9])
def test_truncated_file_is_named(tmp_path, suffix, share):
    Image.fromarray(PHOTO).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"cut\.{suffix}: it is (truncated|not a)"):
        io.read_image(path)


@pytest.mark.parametrize("share", np.linspace(0.1, 0.95, 7))
def test_truncated_stack_does_not_pass_as_a_shorter_one(tmp_path, share):
    first, *others = map(Image.fromarray, DEEP[..., 0])
    first.save(path := tmp_path / "a.tif", save_all=True, append_images=others)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        io.read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_pixel_limit_is_checked_from_the_header(tmp_path, side):
    Image.new("L", (1, 1)).save(png := tmp_path / "a.png")
    content = png.read_bytes()
    header = png_chunk(b"IHDR", struct.pack(">II", side, side) + content[24:29])
    png.write_bytes(content[:8] + header + content[33:])
    tifffile.imwrite(tif := tmp_path / "a.tif", PHOTO, metadata=None)
    with tifffile.TiffFile(tif, mode="r+b") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(side)
    for path in (png, tif):
        with pytest.raises(ValueError, match="limit of 150,000,000 pixels"):
            io.read_image(path)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("a.png", [[0, 255, 256], [-1, 65534, 1]]),
        ("a.TIF", [[0, 65535, 10**6], [-1, 0, 1]]),
        ("a.tif", np.arange(-1, 35).reshape(3, 4, 3)),
    ],
)
def test_labels_read_back_exactly(tmp_path, name, labels):
    io.write_labels(tmp_path / name, labels)
    assert_equal(io.read_labels(tmp_path / name), labels)
    assert was_written_here(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "labels"),
    [("a.png", [[65535]]), ("a.png", [[-2]]), ("a.png", [[0.5]]), ("a.jpg", [[0]])],
)
def test_labels_that_would_change_are_refused(tmp_path, name, labels):
    with pytest.raises(ValueError, match="abels"):
        io.write_labels(tmp_path / name, labels)


@pytest.mark.parametrize("name", ["a.tif", "a.nii.gz"])
@pytest.mark.parametrize("shape", [(3, 4, 1), (3, 1, 4), (3, 4, 3), (4, 1), (1, 1)])
def test_thin_label_maps_keep_their_order(tmp_path, name, shape):
    labels = np.arange(np.prod(shape)).reshape(shape) - 1
    io.write_labels(tmp_path / name, labels)
    assert_equal(io.read_labels(tmp_path / name).squeeze(), labels.squeeze())


def test_labels_stored_as_floats(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.float32([[2, np.nan, 0]]))
    assert io.read_labels(path).tolist() == [[2, -1, 0]]
    tifffile.imwrite(path, np.float32([[2, 0.5]]))
    with pytest.raises(ValueError, match="whole numbers"):
        io.read_labels(path)


@pytest.mark.parametrize("n_bits", [1, 2, 4])
def test_shallow_grey_png_labels_are_not_rescaled(tmp_path, n_bits):
    labels = np.arange(16, dtype=np.uint8) % 2**n_bits
    line = np.packbits(np.unpackbits(labels[:, None], axis=1)[:, -n_bits:])
    (path := tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + png_chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 1, n_bits, 0, 0, 0, 0))
        + png_chunk(b"IDAT", zlib.compress(b"\0" + line.tobytes()))
        + png_chunk(b"IEND", b"")
    )
    assert_equal(io.read_labels(path), [labels])
    assert io.read_image(path).max() == 255


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"eXIf", b"nonsense"),
        png_chunk(b"eXIf", b"MM\0*\0"),
        png_chunk(b"zTXt", b"log\0\0" + zlib.compress(b"x" * 3_000_000)),
    ],
    ids=["bad EXIF", "short EXIF", "long text"],
)
def test_metadata_does_not_stop_a_png(tmp_path, chunk):
    content = imagecodecs.png_encode(PHOTO)
    (path := tmp_path / "a.png").write_bytes(content[:33] + chunk + content[33:])
    assert_equal(io.read_image(path), PHOTO)


def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path):
    orientation = struct.pack(">HHIHH", 274, 3, 1, 6, 0)
    resolution_as_text = struct.pack(">HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + orientation + resolution_as_text
    Image.fromarray(PHOTO).save(path := tmp_path / "a.jpg", exif=exif + bytes(4))
    assert_equal(io.read_image(path), np.rot90(Image.open(path), -1))


def test_photograph_is_not_a_label_map(tmp_path):
    io.write_image(tmp_path / "a.png", PHOTO)
    with pytest.raises(ValueError, match="one channel"):
        io.read_labels(tmp_path / "a.png")


def test_interrupted_write_keeps_the_old_file(tmp_path, monkeypatch):
    io.write_labels(path := tmp_path / "a.png", [[1]])

    def write_half(self, content):
        self.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(KeyboardInterrupt):
        io.write_labels(path, [[2]])
    assert list(tmp_path.iterdir()) == [path]
    assert io.read_labels(path).tolist() == [[1]]


def test_no_data_in_one_float_band_masks_the_pixel(tmp_path):
    image = np.ones((4, 5, 3), np.float32)
    image[1, 2, 0] = -9999
    tags = [(42113, "s", 0, "-9999", True)]
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb", extratags=tags)
    mask = np.ma.getmaskarray(io.read_image(tmp_path / "a.tif"))
    assert np.argwhere(mask.all(axis=2)).tolist() == [[1, 2]]


def test_white_is_zero_in_four_bits(tmp_path):
    levels = np.arange(16, dtype=np.uint8).reshape(4, 4)
    path = tmp_path / "a.tif"
    packed = 16 * levels[:, ::2] + levels[:, 1::2]
    tifffile.imwrite(path, packed, photometric="miniswhite", metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as file:
        for name in ("BitsPerSample", "ImageWidth"):
            file.pages[0].tags[name].overwrite(4)
    assert (io.read_image(path) == 15 - levels).all()

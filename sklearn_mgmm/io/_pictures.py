"""PNG, JPEG, GIF, BMP and WebP."""

import json
import struct
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin

from sklearn_mgmm._image._pillow import from_pillow, mask_pixels, orientation, upright
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import METRES, RGB, SOFTWARE, ImageFile, check_size, scaling

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# PNG's colour types
_GRAY = 0
_PALETTE = 3
_HEADER_BYTES = 4096
# PNG's own pixel size is in whole pixels a metre, so this text holds the exact one.
_PIXEL_SIZE = f"{SOFTWARE} pixel size"


def read_picture(file: BinaryIO, indices: bool) -> ImageFile:
    """Read the first frame of a JPEG, GIF, BMP or WebP file."""
    image = Image.open(file, formats=("JPEG", "GIF", "BMP", "WEBP"))
    check_size(image.width * image.height)
    file.seek(0)
    is_lossless_webp = b"VP8L" in file.read(_HEADER_BYTES)
    is_lossy = image.format not in ("GIF", "BMP") and not is_lossless_webp
    return replace(_picture(from_pillow(image, indices=indices)), is_lossy=is_lossy)


def read_png(file: BinaryIO, indices: bool) -> ImageFile:
    """Read a PNG file at its full depth, which Pillow would cut to 8 bits in colour."""
    import imagecodecs

    # Decoders give up on long or faulty metadata, so they get the pixels alone.
    chunks = list(_chunks(file.read()))
    content = PNG_SIGNATURE + b"".join(c for name, c in chunks if name in _PIXEL_CHUNKS)
    width, height, n_bits, color_type = struct.unpack(">IIBB", content[16:26])
    check_size(width * height)
    if indices and color_type == _PALETTE:
        plane = from_pillow(Image.open(BytesIO(content)), indices=True)
    else:
        plane = np.atleast_3d(imagecodecs.png_decode(content))
        if indices and color_type == _GRAY and n_bits < 8:
            plane //= 255 // (2**n_bits - 1)  # The decoder spreads them over 8 bits.
        if plane.shape[-1] in (2, 4):
            plane = mask_pixels(plane[..., :-1], plane[..., -1:] == 0)
    carrier = Image.Image()
    carrier.info["exif"] = dict(chunks).get(b"eXIf", b"")[8:-4]
    picture = _picture(upright(plane, orientation(carrier)))
    for name, chunk in chunks:
        key, _, text = chunk[8:-4].partition(b"\0")
        if name == b"tEXt" and key == _PIXEL_SIZE.encode():
            *spacing, unit = json.loads(text)
            return replace(picture, affine=scaling(spacing), unit=unit)
    return picture


def encode_png(array: Array, like: ImageFile | None = None) -> bytes:
    """Encode a picture or a 16-bit map, with any pixel size of its source."""
    buffer = BytesIO()
    text = PngImagePlugin.PngInfo()
    dpi = None
    text.add_text("Software", SOFTWARE)
    if like and like.spacing:
        text.add_text(_PIXEL_SIZE, json.dumps([*like.spacing[:-3:-1], like.unit]))
    if like and like.spacing and like.unit in METRES:
        per_metre = 1 / (np.array(like.spacing[:-3:-1]) * METRES[like.unit])
        if 1 <= per_metre.min() <= per_metre.max() < 2**31:  # PNG stores integers.
            dpi = tuple(per_metre * METRES["inch"])
    Image.fromarray(array).save(buffer, "PNG", pnginfo=text, dpi=dpi, compress_level=3)
    return buffer.getvalue()


def png_software(file: BinaryIO) -> str | None:
    """Name the program that wrote a PNG file."""
    return Image.open(file, formats=["PNG"]).info.get("Software")


def _picture(plane: Array) -> ImageFile:
    return ImageFile(plane[np.newaxis], channels=RGB if plane.shape[-1] == 3 else ())


def _chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk's name, and the whole chunk: length, name, data and checksum."""
    start = len(PNG_SIGNATURE)
    name = b""
    while name != b"IEND" and start + 8 <= len(content):
        length, name = struct.unpack_from(">I4s", content, start)
        yield name, content[start : start + length + 12]
        start += length + 12

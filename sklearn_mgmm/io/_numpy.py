"""NumPy's own files, which say nothing of their axes."""

from math import prod

import numpy as np

from sklearn_mgmm.io._file import (
    RGB,
    FilePath,
    ImageFile,
    Refusal,
    check_real,
    check_size,
)

SIGNATURE = np.lib.format.MAGIC_PREFIX
_MOST_CHANNELS = 4


def read_npy(path: FilePath) -> ImageFile:
    """Read an array whose last axis is channels if it is the fourth, or short."""
    try:
        array = np.lib.format.open_memmap(path, "r")  # This never unpickles.
    except ValueError as error:
        raise Refusal(f"it holds no whole array of numbers ({error})") from error
    check_real(array.dtype)
    if array.ndim not in (2, 3, 4) or not array.size:
        raise Refusal(f"its shape is {array.shape}, which is no image or stack")
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= _MOST_CHANNELS):
        stack = np.atleast_3d(array)[np.newaxis]
    else:
        stack = array.reshape(*array.shape[:3], -1)
    check_size(prod(stack.shape[:3]), stack.size)
    is_color = stack.shape[-1] == 3 and stack.dtype == np.uint8
    values = np.array(stack, stack.dtype.newbyteorder("="))
    return ImageFile(values, "numpy", channels=RGB if is_color else ())

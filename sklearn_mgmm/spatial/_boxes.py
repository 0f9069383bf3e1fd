"""Vector quantisation of pixels into boxes, so that k-means has few points."""

import numpy as np

from sklearn_mgmm._runtime import Array, kernel, readonly, routine

RESOLUTION = 1e-10  # a variance that is mere rounding


def split_into_boxes(view: Array, n_boxes: int) -> Array:
    """Cut the box with the largest sum of squares along an axis at its mean, in turn.

    This sees every pixel, so it misses no small class and needs no random numbers.
    ``view`` has the shape (n_dimensions, n_pixels). Returns the box of each pixel.
    """
    order = np.arange(view.shape[1], dtype=np.uint32)
    starts = np.zeros(n_boxes, np.intp)
    stops = np.zeros(n_boxes, np.intp)
    _sort_into_boxes(readonly(view, np.float32), order, starts, stops)
    boxes = np.empty(len(order), np.intp)
    for number, box in enumerate(np.flatnonzero(stops > starts)):
        boxes[order[starts[box] : stops[box]]] = number
    return boxes


@kernel
def _sort_into_boxes(view: Array, order: Array, starts: Array, stops: Array) -> None:
    """Arrange that box b holds the pixels ``order[starts[b] : stops[b]]``."""
    sums = np.zeros((len(starts), len(view)))
    squares = np.zeros((len(starts), len(view)))
    stops[0] = len(order)
    _add_up(view, order, sums[0], squares[0])
    for new in range(1, len(starts)):
        parent, axis = _widest(sums[:new], squares, starts, stops)
        if parent < 0:
            break
        pixels = order[starts[parent] : stops[parent]]
        n_below = _partition(view[axis], pixels, sums[parent, axis] / len(pixels))
        if n_below == 0 or n_below == len(pixels):  # The spread was rounding.
            squares[parent, axis] = 0.0
            continue
        starts[new] = starts[parent] + n_below
        stops[new] = stops[parent]
        stops[parent] = starts[new]
        _add_up(view, pixels[n_below:], sums[new], squares[new])
        for j in range(len(view)):
            sums[parent, j] -= sums[new, j]
            squares[parent, j] -= squares[new, j]


@routine
def _widest(
    sums: Array, squares: Array, starts: Array, stops: Array
) -> tuple[int, int]:
    """Return the box and the axis with the most scatter, or -1 if there is none.

    ``sums`` and ``squares`` hold a row (n_dimensions,) for each box. Only the first
    ``len(sums)`` boxes are searched.
    """
    widest = (-1, -1)
    most = 0.0
    for box in range(len(sums)):
        size = stops[box] - starts[box]
        for j in range(sums.shape[1]):
            scatter = squares[box, j] - sums[box, j] ** 2 / size
            if scatter > max(most, RESOLUTION * (size + squares[box, j])):
                most = scatter
                widest = (box, j)
    return widest


@routine
def _partition(values: Array, pixels: Array, cut: float) -> int:
    """Move the pixels whose values are below ``cut`` to the front, and count them.

    ``pixels`` holds indices into ``values`` (n_pixels,), and is reordered in place.
    """
    n_below = 0
    for i in range(len(pixels)):
        # Swapping every pixel avoids a branch that the processor could not predict.
        pixel = pixels[i]
        pixels[i] = pixels[n_below]
        pixels[n_below] = pixel
        n_below += values[pixel] < cut
    return n_below


@routine
def _add_up(view: Array, pixels: Array, sums: Array, squares: Array) -> None:
    """Write the sums (n_dimensions,) of some pixels' values and of their squares."""
    for j in range(len(view)):
        total = 0.0
        total_of_squares = 0.0
        for pixel in pixels:
            value = np.float64(view[j, pixel])
            total += value
            total_of_squares += value * value
        sums[j] = total
        squares[j] = total_of_squares

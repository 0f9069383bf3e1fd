"""A table of the size, centroid and mean values of each label."""

import csv
import io
from math import prod

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io import ImageFile


def encode_table(source: ImageFile, labels: Array, names: Array, offset: int) -> bytes:
    """Give a CSV file with a row for each of ``names``, shown with an offset."""
    counts, sums = _sums(source.stack, labels.reshape(source.stack.shape[:3]), names)
    with np.errstate(invalid="ignore"):  # An image may lack one of the shared classes.
        centroids, means = np.split(sums / counts, [3])
    columns = {"size": counts * prod(source.spacing)}
    for axis in range(3 - labels.ndim, 3):
        columns[f"centroid_{source.axes[axis]}"] = centroids[axis]
    if source.affine is not None:
        world = source.affine[:, :3] @ centroids + source.affine[:, 3:]
        columns |= {f"world_{axis}": at for axis, at in zip("xyz", world, strict=False)}
    columns |= dict(zip(_mean_columns(source), means, strict=True))
    unit = (
        f"{source.unit or 'unit'}^{len(source.spacing)}" if source.spacing else "pixel"
    )

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["label", "pixels", *map(_as_text, columns), "unit"])
    for name, count, *numbers in zip(names, counts, *columns.values(), strict=True):
        cells = ["" if np.isnan(number) else f"{number:.10g}" for number in numbers]
        writer.writerow([name + offset, count, *cells, _as_text(unit)])
    return text.getvalue().encode()


def _sums(stack: Array, labels: Array, names: Array) -> tuple[Array, Array]:
    """Count each label's pixels, and sum their three coordinates and their values."""
    counts = np.zeros(len(names), np.int64)
    sums = np.zeros((3 + stack.shape[-1], len(names)))
    for z, (values, plane) in enumerate(zip(np.asarray(stack), labels, strict=True)):
        y, x = np.nonzero(plane >= 0)
        index = np.searchsorted(names, plane[y, x])
        counts += np.bincount(index, minlength=len(names))
        terms = [np.full(len(y), z), y, x, *values[y, x].T]
        sums += [np.bincount(index, term, len(names)) for term in terms]
    return counts, sums


def _mean_columns(source: ImageFile) -> list[str]:
    n_channels = source.stack.shape[-1]
    given = [_as_text(f"mean_{name}") for name in source.channels if name]
    if len(set(given)) == n_channels:
        return given
    if n_channels == 1:
        return ["mean"]
    names = source.channels or [""] * n_channels
    return [f"mean_band{i}{name and '_'}{name}" for i, name in enumerate(names)]


def _as_text(text: str) -> str:
    """Keep a spreadsheet from splitting a cell, or running it as a formula."""
    text = "".join(c if c.isprintable() and c != ";" else " " for c in text).strip()
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text

"""Tables of the size, centroid and mean values of labels and of objects."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io import ImageFile

Row = dict[str, Any]


def measure(source: ImageFile, maps: Array, names: list[Array], key: str) -> list[Row]:
    """Describe the pixels of each of ``names``, which has an array for each frame.

    ``maps`` has the source's shape, and is below the least name at other pixels.
    """
    sizes, unit = source.pixel_sizes()
    frames = zip(source.frames(), maps.reshape(source.n_frames, -1), names, strict=True)
    rows = []
    for number, (frame, labels, present) in enumerate(frames):
        columns = _columns(frame, labels.reshape(frame.stack.shape[:3]), present, sizes)
        for i, name in enumerate(present):
            cells = {heading: values[i] for heading, values in columns.items()}
            rows.append({**_when(source, number), key: name, **cells, "unit": unit})
    return rows


def headings(source: ImageFile, key: str) -> list[str]:
    """Name the columns of ``measure``, for a table that has no rows."""
    frame = source.frames()[0]
    nothing = np.full(frame.stack.shape[:3], -1)
    columns = _columns(frame, nothing, np.zeros(1, int), 1.0)
    return [*_when(source, 0), key, *columns, "unit"]


def summarize(
    image: str, labels: list[Row], objects: list[Row], counted: int | None
) -> Iterator[Row]:
    """Give each label's share of its frame, and count the objects of ``counted``."""
    totals: dict[Any, float] = {}
    for row in labels:
        totals[row.get("frame")] = totals.get(row.get("frame"), 0) + row["size"]
    n_objects = Counter(row.get("frame") for row in objects)
    for row in labels:
        frame = row.get("frame")
        summary: Row = {"image": image}
        summary |= {k: row[k] for k in ("frame", "label", "pixels", "size") if k in row}
        summary["share"] = row["size"] / totals[frame] if totals[frame] else np.nan
        if counted is not None:
            summary["objects"] = n_objects[frame] if row["label"] == counted else np.nan
        yield summary | {"unit": row["unit"]}


def encode_table(rows: list[Row], names: list[str]) -> bytes:
    """Give a CSV file with those columns. A cell that a row lacks is empty."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, names))
    writer.writerows([_cell(row.get(name, "")) for name in names] for row in rows)
    return text.getvalue().encode()


def _when(source: ImageFile, number: int) -> Row:
    if source.n_frames == 1:
        return {}
    if not source.interval:
        return {"frame": number}
    return {"frame": number, f"time_{source.time_unit}": number * source.interval}


def _columns(
    frame: ImageFile, labels: Array, names: Array, sizes: Array | float
) -> dict[str, Array]:
    """Measure each of the increasing ``names`` in labels (n_planes, height, width)."""
    least = names[0] if len(names) else np.inf
    counts = np.zeros(len(names), np.int64)
    sums = np.zeros((4 + frame.stack.shape[-1], len(names)))
    for z, (values, plane) in enumerate(
        zip(np.asarray(frame.stack), labels, strict=True)
    ):
        y, x = np.nonzero(plane >= least)
        index = np.searchsorted(names, plane[y, x])
        counts += np.bincount(index, minlength=len(names))
        areas = np.broadcast_to(sizes, plane.shape)[y, x]
        terms = [areas, np.full(len(y), z), y, x, *values[y, x].T]
        sums += [np.bincount(index, term, len(names)) for term in terms]
    with np.errstate(invalid="ignore"):  # An image may lack one of the shared classes.
        centroids, means = np.split(sums[1:] / counts, [3])

    columns = {"pixels": counts, "size": sums[0]}
    for axis in range(3 - len(frame.shape), 3):
        columns[f"centroid_{frame.axes[axis]}"] = centroids[axis]
    if frame.affine is not None:
        world = frame.affine[:, :3] @ centroids + frame.affine[:, 3:]
        columns |= {f"world_{axis}": at for axis, at in zip("xyz", world, strict=False)}
    return columns | dict(zip(_mean_columns(frame), means, strict=True))


def _mean_columns(source: ImageFile) -> list[str]:
    n_channels = source.stack.shape[-1]
    given = [_as_text(f"mean_{name}") for name in source.channels if name]
    if len(set(given)) == n_channels:
        return given
    if n_channels == 1:
        return ["mean"]
    names = source.channels or [""] * n_channels
    return [f"mean_band{i}{name and '_'}{name}" for i, name in enumerate(names)]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _as_text(value)
    if isinstance(value, int | np.integer):
        return str(value)
    return "" if np.isnan(value) else f"{value:.10g}"


def _as_text(text: str) -> str:
    """Keep a spreadsheet from splitting a cell, or evaluating it."""
    text = "".join(c if c.isprintable() and c != ";" else " " for c in text).strip()
    is_number = re.fullmatch(r"[\d.,:/ -]+([eE][+-]?\d+)?", text)
    return f"'{text}" if is_number or text.startswith(("=", "+", "-", "@")) else text

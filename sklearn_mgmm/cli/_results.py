"""The files that one image's labels become."""

from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cli._labelling import Labelling, Plan, find_objects
from sklearn_mgmm.cli._table import Row, encode_table, headings, measure, summarize
from sklearn_mgmm.io import MASKED_LABEL, ImageFile
from sklearn_mgmm.io._pictures import encode_png
from sklearn_mgmm.io._write import encode_labels, encode_maps
from sklearn_mgmm.plot import overlay

_SUFFIXES = {"nifti": ".nii.gz", "medical": ".nrrd"}


class Results(NamedTuple):
    """What one image gives."""

    files: dict[Path, bytes]  # the label map first
    summary: list[Row]
    n_objects: int | None


def result_paths(name: str, options: Namespace) -> tuple[list[Path], list[Path]]:
    """List the files that this run may write for an image, and those it will not."""
    suffixes = [".tif", *_SUFFIXES.values()]
    counts = options.objects is not None
    endings: dict[str, bool] = {}
    for suffix in ".png", *suffixes:
        endings |= {f".labels{suffix}": True, f".objects{suffix}": counts}
    endings |= {".overlay.png": True, ".labels.csv": options.table}
    endings |= {".objects.csv": options.table and counts}
    endings |= {f".probabilities{suffix}": options.probabilities for suffix in suffixes}
    paths = {options.out / (name + ending): is_on for ending, is_on in endings.items()}
    return [p for p in paths if paths[p]], [p for p in paths if not paths[p]]


def encode_results(
    source: ImageFile, found: Labelling, plan: Plan, image: Path, name: str
) -> Results:
    """Give the content of each file."""
    options = plan.options
    # Seeds that are numbered from 1 keep their numbers.
    from_zero = found.names.min(initial=1) == 0 or not plan.seeds
    offset = options.start_label if from_zero else 0
    no_label = options.start_label - 1
    labels = np.where(found.labels < 0, no_label, found.labels + offset)
    names = found.names + offset

    def path(ending: str) -> Path:
        return options.out / f"{name}.{ending}"

    def map_file(kind: str, maps: Array, no_data: int) -> dict[Path, bytes]:
        target = path(kind + _map_suffix(source, maps))
        return {target: encode_labels(target, maps, source, no_data)}

    files = map_file("labels", labels, no_label)
    files[path("overlay.png")] = encode_png(_picture(source, found))
    if found.probabilities is not None:
        target = path("probabilities" + _SUFFIXES.get(source.format, ".tif"))
        files[target] = encode_maps(target, found.probabilities, source)

    objects = None
    if options.objects is not None:
        if len(names) and options.objects not in names:
            raise ValueError(
                f"--objects {options.objects} is none of its labels, {names.tolist()}"
            )
        objects = find_objects(
            source, (labels == options.objects) & (found.labels >= 0)
        )
        files |= map_file("objects", objects, 0)
    n_objects = None if objects is None else int(objects.max())
    if not options.table:
        return Results(files, [], n_objects)

    label_rows = measure(source, labels, [names] * source.n_frames, "label")
    files[path("labels.csv")] = encode_table(label_rows, headings(source, "label"))
    object_rows = []
    if objects is not None:
        numbers = [
            np.unique(each[each > 0]) for each in objects.reshape(source.n_frames, -1)
        ]
        object_rows = measure(source, objects, numbers, "object")
        files[path("objects.csv")] = encode_table(
            object_rows, headings(source, "object")
        )
    summary = summarize(str(image), label_rows, object_rows, options.objects)
    return Results(files, list(summary), n_objects)


def _map_suffix(source: ImageFile, maps: Array) -> str:
    """Choose the format that keeps a source's geometry, and holds the numbers."""
    fits_png = (
        maps.ndim == 2 and maps.max() < MASKED_LABEL and source.format != "geotiff"
    )
    return _SUFFIXES.get(source.format, ".png" if fits_png else ".tif")


def _picture(source: ImageFile, found: Labelling) -> Array:
    """Draw the labels over the image, or over a volume's middle labelled plane."""
    stack = source.frames()[source.n_frames // 2].stack
    labels = found.labels.reshape(-1, *stack.shape[:3])[source.n_frames // 2]
    if source.format == "nifti":  # Viewers show a slice with i across and j upwards.
        order = (2, 1, 0) if len(stack) > 1 else (0, 2, 1)
        stack = stack.transpose(*order, 3)[:, ::-1]
        labels = labels.transpose(order)[:, ::-1]
    planes = np.flatnonzero((labels >= 0).any(axis=(1, 2)))
    middle = planes[len(planes) // 2] if len(planes) else 0
    shown = np.ma.masked_array(stack[middle], copy=True)
    # The contrast then suits what is labelled.
    shown[labels[middle] < 0] = np.ma.masked
    if shown.shape[-1] in (2, 4):  # The file has said that the last band is no alpha.
        shown = shown.mean(axis=-1)
    if found.are_classes:  # Borders would hide classes that interleave.
        return overlay(shown, labels[middle], tint=0.5, borders=False)
    return overlay(shown, labels[middle])

"""The files that one image's labels become."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cli._labelling import Labelling, Plan
from sklearn_mgmm.cli._table import encode_table
from sklearn_mgmm.io import ImageFile
from sklearn_mgmm.io._nifti import is_nifti
from sklearn_mgmm.io._pictures import encode_png
from sklearn_mgmm.io._write import encode_labels, encode_maps
from sklearn_mgmm.plot import overlay


def result_paths(
    image: Path, name: str, options: Namespace
) -> tuple[list[Path], list[Path]]:
    """List the files that this run may write for an image, and those it will not."""
    suffix = ".nii.gz" if is_nifti(image) else ".tif"
    endings = {
        ".labels.png": True,
        f".labels{suffix}": True,
        ".overlay.png": True,
        ".labels.csv": options.table,
        f".probabilities{suffix}": options.probabilities,
    }
    paths = {options.out / (name + ending): is_on for ending, is_on in endings.items()}
    return [p for p in paths if paths[p]], [p for p in paths if not paths[p]]


def encode_results(
    source: ImageFile, found: Labelling, plan: Plan, name: str
) -> dict[Path, bytes]:
    """Give the content of each file, the label map first."""
    options, labels, offset = plan.options, found.labels, 0
    if options.start_label:
        # Seeds that are numbered from 1 keep their numbers.
        offset = int(found.names.min(initial=1) == 0 or not plan.seeds)
        labels = (labels + offset).clip(0)
    suffix = ".nii.gz" if source.format == "nifti" else ".tif"
    is_plain = labels.ndim == 2 and source.format in ("picture", "tiff")

    path = options.out / f"{name}.labels{'.png' if is_plain else suffix}"
    files = {
        path: encode_labels(path, labels, source, options.start_label - 1),
        options.out / f"{name}.overlay.png": encode_png(_picture(source, found)),
    }
    if options.table:
        table = encode_table(source, found.labels, found.names, offset)
        files[options.out / f"{name}.labels.csv"] = table
    if found.probabilities is not None:
        path = options.out / f"{name}.probabilities{suffix}"
        files[path] = encode_maps(path, found.probabilities, source)
    return files


def _picture(source: ImageFile, found: Labelling) -> Array:
    """Draw the labels over the image, or over a volume's middle labelled plane."""
    stack, labels = source.stack, found.labels.reshape(source.stack.shape[:3])
    if source.format == "nifti":  # Viewers show a slice with i across and j upwards.
        order = (2, 1, 0) if len(stack) > 1 else (0, 2, 1)
        stack = stack.transpose(*order, 3)[:, ::-1]
        labels = labels.transpose(order)[:, ::-1]
    planes = np.flatnonzero((labels >= 0).any(axis=(1, 2)))
    middle = planes[len(planes) // 2] if len(planes) else 0
    shown = np.ma.masked_array(stack[middle], copy=True)
    shown[labels[middle] < 0] = (
        np.ma.masked
    )  # The contrast then suits what is labelled.
    if shown.shape[-1] in (2, 4):  # The file has said that the last band is no alpha.
        shown = shown.mean(axis=-1)
    if found.are_classes:  # Borders would hide classes that interleave.
        return overlay(shown, labels[middle], tint=0.5, borders=False)
    return overlay(shown, labels[middle])

"""Which files to read, and what to call their results."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from sklearn_mgmm.io import _medical
from sklearn_mgmm.io._read import was_written_here

_SUFFIXES = (
    *(".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    *(".nii", ".nii.gz", ".mgh", ".mgz", ".npy", *_medical.SUFFIXES),
)
# Images that cannot be read. Skipping them silently would pass for success.
_UNREADABLE = {".avif", ".heic", ".heif", ".jp2", ".jxl"}
_RESULTS = (".labels.", ".objects.", ".overlay.", ".probabilities.")

Identity = tuple[int, int] | None


def find_images(
    arguments: list[Path], guides: set[Identity]
) -> tuple[list[Path], list[str]]:
    """Expand folders, passing over any ``guides`` in them, and list each file once."""
    paths: dict[str, Path] = {}
    problems: list[str] = []
    for argument in arguments:
        n_problems = len(problems)
        found = [argument]
        if os.path.isdir(argument):
            found = [p for p in _walk(argument, problems) if identity(p) not in guides]
        if not found and len(problems) == n_problems:
            problems.append(f"{argument}: there is no image in this folder")
        for path in found:
            paths.setdefault(os.path.realpath(path), path)
    return list(paths.values()), problems


def _walk(folder: Path, problems: list[str]) -> Iterator[Path]:
    """Yield the images under a folder, but not hidden files or earlier results.

    A folder of DICOM files is one image.
    """
    for parent, folders, names in os.walk(
        folder,
        onerror=lambda error: problems.append(f"{error.filename}: {error.strerror}"),
    ):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        has_series = False
        for name in sorted(name for name in names if not name.startswith(".")):
            path = Path(parent, name)
            suffix = path.suffix.lower()
            is_pair = suffix == ".hdr" and path.with_suffix(".img").exists()
            if suffix in _UNREADABLE:
                problems.append(f"{path}: convert this format to PNG, JPEG or TIFF")
            elif name.lower().endswith(_SUFFIXES) or is_pair:
                if not (any(map(name.count, _RESULTS)) and was_written_here(path)):
                    yield path
            elif name != "DICOMDIR" and path.is_file() and os.access(path, os.R_OK):
                has_series = has_series or _medical.is_dicom(path)
        if has_series:
            yield Path(parent)


def output_names(paths: list[Path]) -> list[str]:
    """Give each file the shortest name that no other could claim."""

    def key(name: str) -> str:  # Many file systems ignore case and accents' encoding.
        return unicodedata.normalize("NFC", name).casefold()

    choices = [
        (
            _stem(path),
            path.name,
            f"{Path(os.path.abspath(path)).parent.name}.{path.name}",
        )
        for path in paths
    ]
    claims = Counter(name for each in choices for name in set(map(key, each)))
    names = []
    for each in choices:
        name = next((name for name in each if claims[key(name)] == 1), "")
        if not name:
            numbered = (f"{each[-1]}.{number}" for number in count(1))
            name = next(name for name in numbered if key(name) not in claims)
            claims[key(name)] = 1
        names.append(name)
    return names


def _stem(path: Path) -> str:
    if os.path.isdir(path):
        return Path(os.path.abspath(path)).name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def identity(path: Path) -> Identity:
    """Identify a file through links and spellings, or give None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def obstacle(outputs: list[Path], inputs: set[Identity], overwrite: bool) -> str | None:
    """Say why some results may not be written, if there is a reason."""
    existing = [output for output in outputs if identity(output)]
    for output in existing:
        if identity(output) in inputs:
            return f"its result would replace the input {output}; choose another --out"
    if existing and not overwrite:
        return f"{existing[0]} exists; pass --overwrite to replace it"
    return None

"""The command line: ``sklearn-mgmm segment IMAGE... --out DIR``."""

import argparse
import logging
import math
import os
import signal
import sys
import time
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from tqdm import tqdm

from sklearn_mgmm import __version__, io
from sklearn_mgmm._image._arrays import split_image
from sklearn_mgmm._image._color import convert_color
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features import ImageFeatures
from sklearn_mgmm.io._read import was_written_here
from sklearn_mgmm.plot import overlay
from sklearn_mgmm.segmentation import MixtureSegmenter, segment
from sklearn_mgmm.spatial import StudentTSVGMM

_EXAMPLE = "astronaut.png"
_ENDINGS = (".labels.png", ".labels.tif", ".overlay.png")
# Photographs that cannot be read. Skipping them silently would pass for success.
_UNREADABLE = {".avif", ".heic", ".heif", ".jp2", ".jxl"}


class _Result(NamedTuple):
    labels: Array
    picture: Array
    seconds: float


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser, command = _parsers()
    # Images may follow an option, which argparse does not allow in a subcommand.
    options, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if word.startswith("-")]:
        command.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.images += map(Path, rest)
    if options.example:
        options.images.append(Path(str(files("skimage.data") / _EXAMPLE)))
    if not options.images:
        command.error("give an image or a folder, or try --example")
    try:
        with _terminal_manners():
            return 1 if _run(options) else 0
    except KeyboardInterrupt:
        _say("interrupted", sys.stderr)
        return 130
    except BrokenPipeError:  # As after `| head`. Keep the last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(
        prog="sklearn-mgmm", description="Segment images with Gaussian mixtures."
    )
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "segment",
        help="write a label map and an overlay for each image",
        description="Write NAME.labels.png and NAME.overlay.png for each image.",
        epilog="Label files are 16-bit PNGs with labels from 0, and "
        f"{io.MASKED_LABEL} at transparent pixels; a stack gives NAME.labels.tif. An "
        f"image may have {io.MAX_PIXELS:,} pixels.",
    )
    add = command.add_argument
    add(
        "images",
        nargs="*",
        type=Path,
        metavar="IMAGE",
        help="a PNG, JPEG, GIF, BMP, WebP or TIFF file, or a folder to search",
    )
    add("--out", required=True, type=Path, metavar="DIR", help="folder for the results")
    add("--example", action="store_true", help="use a photograph from scikit-image")
    add("--overwrite", action="store_true", help="replace earlier results")
    add(
        "--jobs",
        type=_jobs,
        metavar="N",
        help="cores to share among the images, or -1 for all "
        "(default: one image at a time, on all cores)",
    )
    choose = command.add_mutually_exclusive_group().add_argument
    choose("--regions", type=_count, metavar="N", help="find N regions")
    choose(
        "--scale",
        type=_scale,
        default=1.0,
        metavar="S",
        help="a larger S gives fewer regions (default: 1)",
    )
    choose(
        "--classes",
        type=lambda text: text if text == "auto" else _count(text),
        metavar="K|auto",
        help="find classes of colour or intensity instead of regions; this also takes "
        "stacks and multi-band images",
    )
    for each in (parser, command):
        each.add_argument(
            "--version", action="version", version=f"sklearn-mgmm {__version__}"
        )
    return parser, command


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _jobs(text: str) -> int:
    return -1 if text == "-1" else _count(text)


def _scale(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _run(options: argparse.Namespace) -> int:
    """Segment every image that can be, and count the failures."""
    paths, problems = _find_images(options.images)
    inputs = {_identity(path) for path in paths}
    tasks = {}
    for path, name in zip(paths, _output_names(paths), strict=True):
        outputs = [options.out / (name + ending) for ending in _ENDINGS]
        if obstacle := _obstacle(outputs, inputs, options.overwrite):
            problems.append(f"{path}: {obstacle}")
        else:
            tasks[path] = outputs
    try:
        if tasks:
            options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        problems.append(f"{options.out}: cannot make this folder: {error.strerror}")
        tasks = {}
    for problem in problems:
        _say(f"error: {problem}", sys.stderr)
    return len(problems) + (_process(tasks, options) if tasks else 0)


def _process(tasks: dict[Path, list[Path]], options: argparse.Namespace) -> int:
    n_cores = effective_n_jobs(options.jobs or -1)
    at_once = min(n_cores, len(tasks)) if options.jobs else 1
    results = Parallel(at_once, prefer="threads", return_as="generator", batch_size=1)(
        delayed(_attempt)(path, options, n_cores // at_once) for path in tasks
    )
    n_failed = 0
    # Only this thread writes, so an interrupt always gets to clear up after it.
    with tqdm(
        results, total=len(tasks), unit="image", leave=False, disable=None
    ) as bar:
        for result, (path, outputs) in zip(bar, tasks.items(), strict=True):
            try:
                if isinstance(result, Exception):
                    raise result
                _say(f"{path}: {_save(result, outputs, options)}", sys.stdout)
            except BrokenPipeError:
                raise
            except (OSError, ValueError, MemoryError) as error:
                _say(f"error: {path}: {_cause(error, path)}", sys.stderr)
                n_failed += 1
    return n_failed


def _find_images(arguments: list[Path]) -> tuple[list[Path], list[str]]:
    """Expand folders, and list each file once."""
    paths: dict[str, Path] = {}
    problems: list[str] = []
    for argument in arguments:
        n_problems = len(problems)
        found = (
            list(_walk(argument, problems)) if os.path.isdir(argument) else [argument]
        )
        if not found and len(problems) == n_problems:
            problems.append(f"{argument}: there is no image in this folder")
        for path in found:
            paths.setdefault(os.path.realpath(path), path)
    return list(paths.values()), problems


def _walk(folder: Path, problems: list[str]) -> Iterator[Path]:
    """Yield the images under a folder, but not hidden files or earlier results."""
    for parent, folders, names in os.walk(
        folder,
        onerror=lambda error: problems.append(f"{error.filename}: {error.strerror}"),
    ):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in names if not name.startswith(".")):
            path = Path(parent, name)
            suffix = path.suffix.lower()
            is_result = name.endswith(_ENDINGS) and was_written_here(path)
            if suffix in _UNREADABLE:
                problems.append(f"{path}: convert this format to PNG, JPEG or TIFF")
            elif (
                suffix
                in {
                    ".bmp",
                    ".gif",
                    ".jfif",
                    ".jpeg",
                    ".jpg",
                    ".png",
                    ".tif",
                    ".tiff",
                    ".webp",
                }
                and not is_result
            ):
                yield path


def _output_names(paths: list[Path]) -> list[str]:
    """Give each file the shortest name that no other could claim."""

    def key(name: str) -> str:  # Many file systems ignore case and accents' encoding.
        return unicodedata.normalize("NFC", name).casefold()

    choices = [
        (path.stem, path.name, f"{Path(os.path.abspath(path)).parent.name}.{path.name}")
        for path in paths
    ]
    claims = Counter(name for each in choices for name in set(map(key, each)))
    names = []
    for each in choices:
        name = next((name for name in each if claims[key(name)] == 1), "")
        if not name:
            number = 1
            while key(name := f"{each[-1]}.{number}") in claims:
                number += 1
            claims[key(name)] = 1
        names.append(name)
    return names


def _identity(path: Path) -> tuple[int, int] | None:
    """Identify a file through links and spellings, or give None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _obstacle(
    outputs: list[Path], inputs: set[tuple[int, int] | None], overwrite: bool
) -> str | None:
    existing = [output for output in outputs if _identity(output)]
    for output in existing:
        if _identity(output) in inputs:
            return f"its result would replace the input {output}; choose another --out"
    if existing and not overwrite:
        return f"{existing[0]} exists; pass --overwrite to replace it"
    return None


def _attempt(
    path: Path, options: argparse.Namespace, n_jobs: int
) -> _Result | Exception:
    """Segment one file. An error is returned, since raising it would end the others."""
    start = time.perf_counter()
    try:
        stack = io.read_stack(path)
        labels = _label(stack, options, n_jobs)
        middle = len(stack) // 2
        picture = overlay(
            stack[middle],
            labels if labels.ndim == 2 else labels[middle],
            tint=0.5 if options.classes else 0.35,
            borders=not options.classes,  # Borders would hide classes that interleave.
        )
    except (OSError, ValueError, MemoryError) as error:
        return error
    return _Result(labels, picture, time.perf_counter() - start)


def _label(stack: Array, options: argparse.Namespace, n_jobs: int) -> Array:
    n_planes, n_channels = len(stack), stack.shape[-1]
    image = stack[0] if n_planes == 1 else stack
    if n_channels == 3 and image.dtype.kind != "u":
        # A TIFF file may hold colours of any range, and its user cannot rescale them.
        values, valid = split_image(image)
        image = convert_color(values, valid, "rgb")
        image[~valid] = np.nan
    if options.classes:
        model = StudentTSVGMM(options.classes, n_jobs=n_jobs, random_state=0)
        features = ImageFeatures(
            color="lab" if n_channels == 3 else "raw", channel_axis=-1
        )
        return MixtureSegmenter(model, features).predict([image])[0]
    if n_planes > 1:
        raise ValueError(f"it is a stack of {n_planes} planes, which needs --classes")
    if n_channels not in (1, 3):
        raise ValueError(f"it has {n_channels} bands, which needs --classes")
    return segment(image, options.regions, scale=options.scale, n_jobs=n_jobs)


def _save(result: _Result, outputs: list[Path], options: argparse.Namespace) -> str:
    """Write one image's files, and describe them."""
    png, tiff, picture = outputs
    labels = png if result.labels.ndim == 2 else tiff
    io.write_labels(labels, result.labels)
    io.write_image(picture, result.picture)
    count = np.count_nonzero(np.bincount(result.labels[result.labels >= 0]))
    one, many = ("class", "classes") if options.classes else ("region", "regions")
    found = f"{count} {one if count == 1 else many}"
    return f"{found} in {result.seconds:.1f} s -> {labels}, {picture.name}"


def _cause(error: Exception, path: Path) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        is_input = error.filename == str(path)
        return error.strerror if is_input else f"cannot write results: {error.strerror}"
    return " ".join(str(error).removeprefix(f"{path}: ").split())


def _say(line: str, stream: TextIO) -> None:
    """Print one line above the progress bar, whatever a file's name holds."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    encoding = stream.encoding or "utf-8"
    tqdm.write(line.encode(encoding, "backslashreplace").decode(encoding), stream)
    stream.flush()


@contextmanager
def _terminal_manners() -> Iterator[None]:
    """Keep warnings to a line, quiet the decoders, and treat a kill as Ctrl-C."""
    for name in ("imagecodecs", "tifffile", "PIL"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL|joblib")
            warnings.showwarning = lambda message, *_: _say(
                f"warning: {message}", sys.stderr
            )
            yield
    finally:
        signal.signal(signal.SIGTERM, handler)

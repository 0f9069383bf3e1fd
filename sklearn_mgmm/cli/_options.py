"""The arguments of the command line."""

import argparse
import math
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from sklearn_mgmm import __version__, io

_EXAMPLE = "astronaut.png"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the arguments, or exit with status 2 if they are wrong."""
    parser, command = _parsers()
    # Images may follow an option, which argparse does not allow in a subcommand.
    options, rest = parser.parse_known_args(argv)
    unknown = [word for word in rest if word.startswith("-")]
    if unknown:
        command.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.images += map(Path, rest)
    if options.example:
        options.images.append(Path(str(files("skimage.data") / _EXAMPLE)))
    if not options.images:
        command.error("give an image or a folder, or try --example")
    for_classes = {
        "--fit-on": options.fit_on,
        "--probabilities": options.probabilities,
        "--objects": options.objects is not None,
        "--no-shading": options.no_shading,
        "--exposure": options.exposure,
    }
    for name in filter(for_classes.get, for_classes):
        if options.regions or options.scale:
            command.error(
                f"{name} is for classes, so --regions and --scale do not apply"
            )
        options.classes = options.classes or "auto"
    if options.seeds and (options.regions or options.scale):
        command.error(
            "--seeds decides the regions, so --regions and --scale do not apply"
        )
    return options


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(
        prog="sklearn-mgmm", description="Segment images with Gaussian mixtures."
    )
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "segment",
        help="write a label map and an overlay for each image",
        description="Write a label map and NAME.overlay.png for each image. The map is "
        "NAME.labels.png, or NAME.labels.tif for a stack or a GeoTIFF, "
        "NAME.labels.nii.gz for NIfTI, or NAME.labels.nrrd for another medical format.",
        epilog=f"Labels run from 0. Masked pixels are -1, or {io.MASKED_LABEL} in a "
        f"PNG file. An image may have {io.MAX_PIXELS:,} pixels.",
    )
    add = command.add_argument
    add(
        "images",
        nargs="*",
        type=Path,
        metavar="IMAGE",
        help="a picture, TIFF, NIfTI, DICOM, NRRD, MHA or .npy file, or a folder to "
        "search",
    )
    add(
        "--channels",
        action="store_true",
        help="read the inputs as the channels of one image, such as T1, T2 and FLAIR",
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
    method = command.add_argument_group("what to find")
    choose = method.add_mutually_exclusive_group().add_argument
    choose("--regions", type=_count, metavar="N", help="find N regions")
    choose(
        "--scale",
        type=_scale,
        metavar="S",
        help="a larger S gives fewer regions (default: 1)",
    )
    choose(
        "--classes",
        type=lambda text: text if text == "auto" else _count(text),
        metavar="K|auto",
        help="find classes of colour or intensity instead of regions; stacks "
        "and volumes need this",
    )
    add = method.add_argument
    add("--mask", type=Path, metavar="FILE", help="label only where FILE is above 0")
    add(
        "--seeds",
        type=Path,
        metavar="FILE",
        help="a label image with a few pixels marked 1, 2, ... on a background of 0; "
        "the result uses those numbers",
    )
    add(
        "--fit-on",
        type=Path,
        metavar="IMAGE",
        help="learn the classes from this image, and any seeds, and apply them to all",
    )
    add("--no-shading", action="store_true", help="take the light to be even")
    add(
        "--exposure",
        choices=("fixed", "each"),
        help="with 'each', fit the brightness of every image or frame that shares the "
        "classes (default: fixed)",
    )
    add = command.add_argument_group("what to write").add_argument
    add(
        "--objects",
        type=int,
        metavar="LABEL",
        help="part that class into objects, and write their map as NAME.objects.*",
    )
    add(
        "--table",
        action="store_true",
        help="NAME.labels.csv, with the size, centroid and mean values of each label; "
        "also NAME.objects.csv for --objects, and summary.csv for several images",
    )
    add(
        "--probabilities",
        action="store_true",
        help="NAME.probabilities.*, with a map for each class",
    )
    add(
        "--start-label",
        type=int,
        choices=(0, 1),
        default=0,
        help="with 1, labels run from 1 and masked pixels are 0, as napari, ITK-SNAP "
        "and regionprops expect",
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

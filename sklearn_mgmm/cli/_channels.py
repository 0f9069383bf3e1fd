"""Files as the channels of one image, and channels matched by name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sklearn_mgmm.cli._guides import on_grid
from sklearn_mgmm.cli._paths import output_names
from sklearn_mgmm.io import ImageFile, read_file


def read_channels(paths: Sequence[Path]) -> ImageFile:
    """Join files on one grid. The result has the first one's format and place."""
    files = [read_file(path) for path in paths]
    stacks = []
    channels = []
    for file, path, name in zip(files, paths, output_names(list(paths)), strict=True):
        if file.n_frames != files[0].n_frames:
            raise ValueError(f"it and {path} have different numbers of frames")
        stacks.append(on_grid(file, str(path), files[0]).stack)
        n_channels = file.stack.shape[-1]
        own = file.channels or range(n_channels)
        channels += [name] if n_channels == 1 else [f"{name}_{each}" for each in own]
    return replace(
        files[0], stack=np.ma.concatenate(stacks, -1), channels=tuple(channels)
    )


def in_order(source: ImageFile, names: tuple[str, ...]) -> ImageFile:
    """Put an image's channels in the order of ``names``, if both name every channel."""
    if (
        not (_are_named(names) and _are_named(source.channels))
        or names == source.channels
    ):
        return source
    if set(names) != set(source.channels):
        raise ValueError(
            f"its channels are {', '.join(source.channels)}, but the classes come from "
            f"{', '.join(names)}"
        )
    order = [source.channels.index(name) for name in names]
    return replace(source, stack=source.stack[..., order], channels=names)


def _are_named(channels: tuple[str, ...]) -> bool:
    """A lone channel cannot be mistaken for another, so its name does not count."""
    return len(set(channels) - {""}) == len(channels) > 1

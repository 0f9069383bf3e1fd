"""What the command prints: one line for each result, error and warning."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from numba.core import event
from tqdm import tqdm

# What one bad file can raise. It gets a line, and the other files still run.
FILE_ERRORS = (OSError, ValueError, MemoryError)


def say(line: str, stream: TextIO) -> None:
    """Print one line above the progress bar, whatever a file's name holds."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    encoding = stream.encoding or "utf-8"
    tqdm.write(line.encode(encoding, "backslashreplace").decode(encoding), stream)
    stream.flush()


def report(error: Exception, path: Path) -> None:
    """Print why a file failed."""
    if isinstance(error, MemoryError):
        cause = "there is not enough memory"
    elif isinstance(error, OSError) and error.strerror:
        cause = error.strerror
        if error.filename != str(path):
            cause = f"cannot write {error.filename2 or 'results'}: {cause}"
    else:
        cause = " ".join(str(error).removeprefix(f"{path}: ").split())
    say(f"error: {path}: {cause}", sys.stderr)


class _CompilingNotice(event.Listener):
    """Explain the wait, once. Numba sends no event for code that it has cached."""

    is_given = False

    def on_start(self, _: event.Event) -> None:
        if not self.is_given:
            self.is_given = True
            say("compiling for the first run, which takes about 10 s", sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def console() -> Iterator[None]:
    """Keep warnings to a line, quiet the decoders, and treat a kill as Ctrl-C."""
    for name in ("imagecodecs", "tifffile", "PIL", "nibabel.global", "rasterio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            warnings.catch_warnings(),
            event.install_listener("numba:compile", _CompilingNotice()),
        ):
            warnings.filterwarnings("ignore", module="PIL|joblib")
            warnings.showwarning = lambda message, *_: say(
                f"warning: {message}", sys.stderr
            )
            yield
    finally:
        signal.signal(signal.SIGTERM, handler)

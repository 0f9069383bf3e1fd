"""The command line: ``sklearn-mgmm segment IMAGE... --out DIR``."""

import os
import sys
from collections.abc import Sequence

from sklearn_mgmm.cli._batch import run
from sklearn_mgmm.cli._console import console, say
from sklearn_mgmm.cli._options import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = parse(argv)
    try:
        with console():
            return 1 if run(options) else 0
    except KeyboardInterrupt:
        say("interrupted", sys.stderr)
        return 130
    except BrokenPipeError:  # As after `| head`. Keep the last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1

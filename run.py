"""Set up a virtual environment beside this file, then segment images or run the tests.

    python run.py segment --example --out results
    python run.py test

It needs only Python. Further arguments go to ``sklearn-mgmm`` or to pytest.
"""

import os
import subprocess
import sys
import venv
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"


def set_up(extras: str) -> None:
    """Install this checkout, unless it is installed as ``pyproject.toml`` now asks."""
    stamp = ENVIRONMENT / f"installed{extras}"
    project = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Setting up {ENVIRONMENT} ...", flush=True)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
    if subprocess.call(command, cwd=ROOT):
        sys.exit("The installation failed.")
    stamp.write_bytes(project)


def extras_for(arguments: list[str]) -> str:
    """Name the extras that the files among the arguments may need, such as "[geo]"."""
    files = []
    for before, word in pairwise(arguments):
        option, _, value = word.rpartition("=") if word[:2] == "--" else ("", "", word)
        if "--out" not in (before, option) and value:
            files += (
                [Path(value), *Path(value).rglob("*")] if os.path.exists(value) else []
            )
    extras = set()
    for path in filter(Path.is_file, files):
        if path.suffix.lower() in (".tif", ".tiff"):
            extras.add("geo")
        elif "medical" not in extras and is_medical(path):
            extras.add("medical")
    return f"[{','.join(sorted(extras))}]" if extras else ""


def is_medical(path: Path) -> bool:
    """Tell a file for SimpleITK by its extension, or by DICOM's signature."""
    if path.suffix.lower() in (".dcm", ".nrrd", ".nhdr", ".mha", ".mhd"):
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def main(arguments: list[str]) -> int:
    if not arguments:
        sys.exit(__doc__)
    if arguments[0] == "test":
        set_up("[test]")
        return subprocess.call(
            [PYTHON, "-m", "pytest", "-n2", *arguments[1:]], cwd=ROOT
        )
    set_up(extras_for(arguments))
    return subprocess.call([PYTHON, "-m", "sklearn_mgmm", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

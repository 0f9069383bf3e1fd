"""Set up a virtual environment beside this file, then segment images or run the tests.

    python run.py segment --example --out results
    python run.py test

It needs only Python. Further arguments go to ``sklearn-mgmm`` or to pytest.
"""

import os
import subprocess
import sys
import venv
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


def main(arguments: list[str]) -> int:
    if not arguments:
        sys.exit(__doc__)
    if arguments[0] == "test":
        set_up("[test]")
        return subprocess.call(
            [PYTHON, "-m", "pytest", "-n2", *arguments[1:]], cwd=ROOT
        )
    set_up("")
    return subprocess.call([PYTHON, "-m", "sklearn_mgmm", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Run the command line as ``python -m sklearn_mgmm``."""

from sklearn_mgmm.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

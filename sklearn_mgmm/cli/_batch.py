"""A run over many images, in which one failure does not stop the others."""

import sys
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from sklearn_mgmm._runtime import thread_count
from sklearn_mgmm.cli._channels import read_channels
from sklearn_mgmm.cli._console import FILE_ERRORS, report, say
from sklearn_mgmm.cli._guides import read_mask, read_seeds
from sklearn_mgmm.cli._labelling import Plan, label, learn_classes
from sklearn_mgmm.cli._paths import find_images, identity, obstacle, output_names
from sklearn_mgmm.cli._results import Results, encode_results, result_paths
from sklearn_mgmm.cli._table import Row, encode_table
from sklearn_mgmm.io import read_file
from sklearn_mgmm.io._write import write_files


def run(options: Namespace) -> int:
    """Segment every image that can be, and count the failures."""
    named = [path for path in (options.mask, options.seeds) if path]
    # A folder lists a pair of files by its header.
    headers = [path.with_suffix(".hdr") for path in named if path.suffix == ".img"]
    guides = set(map(identity, named + headers))
    paths, problems = find_images(options.images, guides - {None})
    inputs = guides | {identity(path) for path in (*paths, options.fit_on) if path}
    channels = paths if options.channels else []
    if options.channels:  # An image that lacks a channel must not be labelled.
        paths = [] if problems else paths[:1]
    summary = options.out / "summary.csv" if options.table and len(paths) > 1 else None
    reason = obstacle([summary], inputs, options.overwrite) if summary else None
    if reason:
        problems.append(reason)
        summary = None
    tasks = {}
    for path, name in zip(paths, output_names(paths), strict=True):
        outputs = result_paths(name, options)[0]
        reason = obstacle(outputs, inputs, options.overwrite)
        if reason:
            problems.append(f"{path}: {reason}")
        else:
            tasks[path] = name
    try:
        if tasks:
            options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        problems.append(f"{options.out}: cannot make this folder: {error.strerror}")
        tasks = {}
    for problem in problems:
        say(f"error: {problem}", sys.stderr)
    plan = _plan(options) if tasks else None
    if plan is None:
        return len(problems) + len(tasks)
    n_failed, rows = _process(tasks, plan._replace(channels=channels))
    if summary and rows:
        n_failed += _write_summary(summary, rows)
    return len(problems) + n_failed


def _plan(options: Namespace) -> Plan | None:
    """Read the mask and seeds and learn any shared classes, or report why not."""
    plan = Plan(options)
    try:
        path = options.mask
        if path:
            plan = plan._replace(mask=read_mask(path))
        path = options.seeds
        if path:
            plan = plan._replace(seeds=read_seeds(path))
        path = options.fit_on
        if path:
            classes = learn_classes(read_file(path), plan, options.jobs or -1)
            plan = plan._replace(classes=classes)
    except FILE_ERRORS as error:
        report(error, path)
        return None
    return plan


def _write_summary(path: Path, rows: list[Row]) -> int:
    """Write the rows of all the images, and return 1 if that fails."""
    # A row of a time series has every column that the others have.
    widest = max(rows, key=len)
    try:
        write_files({path: encode_table(rows, list(widest))})
    except OSError as error:
        report(error, path)
        return 1
    return 0


def _process(tasks: dict[Path, str], plan: Plan) -> tuple[int, list[Row]]:
    """Return the number of images that failed, and the summary of the others."""
    n_cores = thread_count(plan.options.jobs or -1)
    at_once = min(n_cores, len(tasks)) if plan.options.jobs else 1
    results = Parallel(at_once, prefer="threads", return_as="generator", batch_size=1)(
        delayed(_attempt)(*task, plan, n_cores // at_once) for task in tasks.items()
    )
    n_failed = 0
    rows = []
    # Only this thread writes, so an interrupt always gets to clear up after it.
    with tqdm(
        results, total=len(tasks), unit="image", leave=False, disable=None
    ) as bar:
        for result, (path, name) in zip(bar, tasks.items(), strict=True):
            try:
                if isinstance(result, Exception):
                    raise result
                write_files(result[0].files)
            except FILE_ERRORS as error:
                report(error, path)
                n_failed += 1
                continue
            rows += result[0].summary
            say(f"{path}: {result[1]}", sys.stdout)
            for old in filter(identity, result_paths(name, plan.options)[1]):
                say(f"warning: {old} is from an earlier run", sys.stderr)
    return n_failed, rows


def _attempt(
    path: Path, name: str, plan: Plan, n_jobs: int
) -> tuple[Results, str] | Exception:
    """Give one image's results and a line. Raising an error would end the others."""
    start = time.perf_counter()
    try:
        source = read_channels(plan.channels) if plan.channels else read_file(path)
        found = label(source, plan, n_jobs)
        results = encode_results(source, found, plan, path, name)
    except FILE_ERRORS as error:
        return error
    count = np.count_nonzero(np.isin(found.names, found.labels))
    one, many = ("class", "classes") if found.are_classes else ("region", "regions")
    what = f"{count} {one if count == 1 else many}"
    if results.n_objects is not None:
        what += (
            f" and {results.n_objects} object{'' if results.n_objects == 1 else 's'}"
        )
    first, *others = results.files
    written = ", ".join([str(first), *(other.name for other in others)])
    return results, f"{what} in {time.perf_counter() - start:.1f} s -> {written}"

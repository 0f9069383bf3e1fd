import os
import signal
import subprocess
import sys
from importlib.resources import files

import numba
import numpy as np
import pytest
import tifffile
from PIL import Image

from sklearn_mgmm import __version__, cli, io, segment
from sklearn_mgmm.datasets import make_phantom
from sklearn_mgmm.metrics import rand_index

HALVES = np.indices((32, 48))[1] // 24
NOISE = np.random.default_rng(0).integers(0, 12, (32, 48, 3))
PHOTO = (np.array([[200, 30, 30], [20, 60, 220]])[HALVES] + NOISE).astype(np.uint8)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, image=PHOTO):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    Image.fromarray(image).save(name)
    return name


def run(*arguments, out="out"):
    return cli.main(["segment", *arguments, "--out", out])


def errors(capsys):
    lines = capsys.readouterr().err.splitlines()
    return [line for line in lines if not line.startswith("compiling")]


def test_writes_the_labels_of_segment_and_an_overlay(capsys):
    assert run(save("mon été.PNG")) == 0
    labels = io.read_labels("out/mon été.labels.png")
    np.testing.assert_array_equal(labels, segment(PHOTO))
    assert io.read_image("out/mon été.overlay.png").shape == PHOTO.shape
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith(f"mon été.PNG: {labels.max() + 1} region")


@pytest.mark.parametrize("option", ["--regions=2", "--classes=2", "--classes=auto"])
def test_options_find_the_halves(option):
    assert run(save("a.png"), option) == 0
    assert rand_index(HALVES, io.read_labels("out/a.labels.png")) > 0.95


def test_example_needs_no_picture():
    assert run("--example", "--scale", "2") == 0
    expected = segment(io.read_image(files("skimage.data") / "astronaut.png"), scale=2)
    np.testing.assert_array_equal(io.read_labels("out/astronaut.labels.png"), expected)


@pytest.mark.parametrize("options", [[], ["--classes=2"]])
def test_transparent_pixels_are_masked(options):
    save("half.png", np.dstack([PHOTO, np.uint8(255 * HALVES)]))
    save("none.png", np.dstack([PHOTO, np.uint8(0 * HALVES)]))
    assert run(".", *options) == 0
    np.testing.assert_array_equal(io.read_labels("out/half.labels.png") >= 0, HALVES)
    assert (np.array(Image.open("out/none.labels.png")) == 65535).all()


def test_float_colours_of_any_range():
    tifffile.imwrite("a.tif", PHOTO * 37.3 - 500, photometric="rgb")
    assert run("a.tif", "--regions=2") == 0
    assert rand_index(HALVES, io.read_labels("out/a.labels.png")) > 0.95


@pytest.mark.parametrize("options", [[], ["--classes=2"]])
def test_infinite_pixels_are_masked(options):
    ratio = np.where(NOISE[..., 0] == 0, np.inf, PHOTO[..., 0] / 3)
    tifffile.imwrite("a.tif", ratio)
    assert run("a.tif", "--table", *options) == 0
    labels = io.read_labels("out/a.labels.png")
    np.testing.assert_array_equal(labels < 0, np.isinf(ratio))


def test_stack_needs_classes(capsys):
    volume, truth = make_phantom((3, 24, 24), 2, noise=0.1, blur=3, random_state=0)
    tifffile.imwrite("a.tif", volume, photometric="minisblack")
    assert run("a.tif") == 1
    assert "needs --classes" in capsys.readouterr().err
    assert run("a.tif", "--classes=2") == 0
    assert rand_index(truth, io.read_labels("out/a.labels.tif")) > 0.99


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_bad_files_get_a_line_each_and_the_rest_run(tmp_path, capsys, jobs):
    (tmp_path / "text.png").write_text("hello")
    (tmp_path / "cut.png").write_bytes((tmp_path / save("good.png")).read_bytes()[:900])
    (tmp_path / "empty").mkdir()
    bad = ["empty", "no\nfile.png", "text.png", "cut.png"]
    assert run(*bad, "good.png", "--jobs", jobs) == 1
    lines = errors(capsys)
    causes = ["no image", "No such file", "not a PNG", "truncated"]
    for line, name, cause in zip(lines, bad, causes, strict=True):
        assert line.startswith(f"error: {name}: ".replace("\n", "\\n"))
        assert cause in line
    assert sorted(os.listdir("out")) == ["good.labels.png", "good.overlay.png"]


def test_inputs_with_one_stem_keep_their_own_results(capsys):
    names = ["in/a.png", "in/A.bmp", "in/a.bmp.png", "in/x/in/a.png", "in/y/a.png"]
    for index, name in enumerate(names):
        save(name, PHOTO[: 20 + index])
    save("in/.hidden.png")
    assert run("in", "in/a.png", "--jobs=2") == 0
    assert len({name.casefold() for name in os.listdir("out")}) == 10
    for line in capsys.readouterr().out.splitlines():
        source, result = line.split(": ")[0], line.split(" -> ")[1].split(",")[0]
        assert len(io.read_labels(result)) == 20 + names.index(
            source.replace(os.sep, "/")
        )


def test_earlier_results_need_overwrite_and_are_not_inputs(capsys):
    save("a.png")
    assert run(".", "--regions=2", out=".") == 0
    assert run(".", "--regions=1", out=".") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert io.read_labels("a.labels.png").max() == 1
    assert run(".", "--regions=1", "--overwrite", out=".") == 0
    assert io.read_labels("a.labels.png").max() == 0
    assert len(os.listdir()) == 3


@pytest.mark.parametrize("inputs", [["."], ["a.png", "a.overlay.png"]])
def test_an_input_is_never_replaced(tmp_path, capsys, inputs):
    save("a.png"), save("a.overlay.png")
    assert run(*inputs, "--overwrite", out=str(tmp_path)) == 1
    assert "would replace the input" in capsys.readouterr().err
    np.testing.assert_array_equal(io.read_image("a.overlay.png"), PHOTO)


def test_images_may_follow_an_option():
    assert run(save("a.png"), "--regions", "2", save("b.png")) == 0
    assert len(os.listdir("out")) == 4


def test_no_photograph_in_a_folder_is_skipped_silently(tmp_path, capsys):
    save("phone/a.jfif")
    for name in ("b.HEIC", "._b.HEIC", "notes.txt"):
        (tmp_path / "phone" / name).touch()
    assert run("phone") == 1
    (line,) = errors(capsys)
    assert "b.HEIC: convert" in line
    assert sorted(os.listdir("out")) == ["a.labels.png", "a.overlay.png"]


def test_out_is_a_file(capsys):
    assert run(save("a.png"), out="a.png") == 1
    assert "cannot make this folder" in capsys.readouterr().err


@pytest.mark.parametrize("failing", ["labels.png", "overlay.png", "labels.csv"])
def test_a_failed_write_does_not_block_the_rerun(monkeypatch, capsys, failing):
    save("a.png")
    with monkeypatch.context() as patch:

        def replace(path, target):
            if target.name.endswith(failing):
                raise OSError(28, "No space left", str(path), None, str(target))
            os.replace(path, target)

        patch.setattr("pathlib.Path.replace", replace)
        assert run("a.png", "--table") == 1
    assert f"a.{failing}: No space left" in errors(capsys)[0]
    assert os.listdir("out") == []
    assert run("a.png", "--table") == 0


def test_a_table_that_is_not_rewritten_is_pointed_out(capsys):
    assert run(save("a.png"), "--table") == 0
    assert run("a.png", "--overwrite") == 0
    (line,) = errors(capsys)
    assert "a.labels.csv is from an earlier run" in line


def test_compiling_is_announced_once(monkeypatch, capsys):
    def compile_twice(_):
        return numba.njit(lambda: 0)() + numba.njit(lambda: 0)()

    monkeypatch.setattr(cli, "run", compile_twice)
    assert run("a.png") == 0
    assert capsys.readouterr().err.count("compiling") == 1
    monkeypatch.setattr(cli, "run", lambda _: 0)
    assert run("a.png") == 0
    assert not capsys.readouterr().err


def test_termination_while_writing_leaves_nothing(monkeypatch):
    save("a.png")
    monkeypatch.setattr(
        "pathlib.Path.replace", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    assert run("a.png") == 130
    assert os.listdir("out") == []


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["a.png", "--regions=0"],
        ["a.png", "--scale=nan"],
        ["a.png", "--classes=many"],
        ["a.png", "--jobs=0"],
        ["a.png", "--segments", "2"],
        ["a.png", "--regions=2", "--classes=2"],
        ["a.png", "--regions=2", "--seeds=b.png"],
        ["a.png", "--scale=2", "--fit-on=b.png"],
        ["a.png", "--regions=2", "--probabilities"],
        ["a.png", "--start-label=2"],
    ],
)
def test_wrong_arguments(arguments):
    with pytest.raises(SystemExit, match="2"):
        run(*arguments)


def test_module_runs_without_importing_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "sklearn_mgmm", "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"sklearn-mgmm {__version__}\n"
    assert "matplotlib" not in result.stderr

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mgmm import ImageFeatures, MGMMTree, StudentTSVGMM, plot
from sklearn_mgmm.datasets import make_phantom

IMAGE, LABELS = make_phantom((30, 50), 3, noise=0.1, blur=4, random_state=0)
ROWS = ImageFeatures().transform([IMAGE])


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def pipe():
    tree = MGMMTree(max_leaf_nodes=6, random_state=0)
    return make_pipeline(ImageFeatures(), StandardScaler(), tree).fit([IMAGE])


def test_overlay_marks_borders_and_hides_masked_pixels():
    image = np.full((4, 6, 3), 100, np.uint8)
    labels = np.tile([0, 0, 10**9, 10**9, -1, -1], (4, 1))
    picture = plot.overlay(image, labels, tint=0)
    assert picture[0, :, 0].tolist() == [100, 100, 255, 100, 0, 0]
    assert picture[0, :, 3].tolist() == [255, 255, 255, 255, 0, 0]
    assert (image == 100).all()


def test_overlay_gives_each_label_one_colour_of_its_own():
    labels = np.arange(200).reshape(100, 2) // 5
    picture = plot.overlay(0 * labels, labels, tint=1, borders=False).reshape(40, 5, 4)
    assert (picture == picture[:, :1]).all()
    assert len(np.unique(picture[:, 0], axis=0)) == 40


@pytest.mark.parametrize("image", [IMAGE * 1e4, LABELS, np.dstack([IMAGE] * 5)])
def test_overlay_shows_data_of_any_range(image):
    assert np.ptp(plot.overlay(image, LABELS, tint=0, borders=False)[..., 0]) > 200


def test_transposed_labels_are_refused():
    with pytest.raises(ValueError, match="shape"):
        plot.plot_regions(IMAGE, LABELS.T)


def test_regions_are_drawn_on_the_given_axes():
    ax = plt.subplots()[1]
    assert plot.plot_regions(IMAGE, LABELS, ax=ax) is ax
    np.testing.assert_array_equal(ax.images[0].get_array(), plot.overlay(IMAGE, LABELS))


@pytest.mark.parametrize("image", [IMAGE, None])
def test_ellipses_are_in_pixels_and_branches_thin(pipe, image):
    ax = plot.plot_ellipses(pipe, image, max_depth=None, n_std=2)
    offsets = ax.lines[0].get_xydata() - ROWS[:, :2].mean(axis=0)
    radii = np.hypot(*(offsets / ROWS[:, :2].std(axis=0)).T)
    np.testing.assert_allclose(radii, 2, rtol=0.01)
    widths = [line.get_linewidth() for line in ax.lines if len(line.get_xdata()) == 2]
    assert np.corrcoef(widths, pipe[-1].tree_.depth[1:])[0, 1] < -0.9
    assert ax.yaxis_inverted()


def test_diagram_names_every_leaf_and_counts_hidden_ones(pipe):
    texts = plot.plot_tree(pipe, max_depth=None).texts
    leaves = {
        t.get_text(): t.get_position()[0] for t in texts if "leaf" in t.get_text()
    }
    assert set(leaves) == {
        f"leaf {k}\n{w:.1%}" for k, w in enumerate(pipe[-1].weights_)
    }
    assert sorted(leaves.values()) == list(range(6))
    (root,) = plot.plot_tree(pipe, max_depth=0).texts
    assert root.get_text().startswith("6\nleaves")


@pytest.mark.filterwarnings("error::UserWarning")
def test_contours_surround_the_data_in_its_own_units():
    rows = np.random.default_rng(0).normal([5, 0, 900], [1, 1, 30], (2000, 3))
    table = pd.DataFrame(rows, columns=["$^$", "b", "c"]).assign(d=1)
    model = make_pipeline(StandardScaler(), MGMMTree(random_state=0)).fit(table)
    ax = plot.plot_mixture(model, table, columns=("c", 0))
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "$^$")
    outermost = (ax.collections[1].get_paths()[0].vertices - [900, 5]) / [30, 1]
    # It lies 3.5 nats below the peak.
    np.testing.assert_allclose(np.hypot(*outermost.T), np.sqrt(2 * 3.5), rtol=0.08)
    for columns in [(0, 0), ("c", "e"), (0, 9), (0, 1, 2), ("c", "d")]:
        with pytest.raises(ValueError, match="columns"):
            plot.plot_mixture(model, columns=columns)


def test_mixture_refuses_rows_with_other_columns():
    table = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    model = MGMMTree(max_leaf_nodes=2, random_state=0).fit(table)
    with pytest.raises(ValueError, match="was fitted on"):
        plot.plot_mixture(model, table[["c", "b", "a"]])
    with pytest.raises(ValueError, match="all 3 of the model's columns"):
        plot.plot_mixture(model, ROWS[:, 1:], columns=(1, 2))
    assert not plt.get_fignums()


def test_overlay_says_what_to_do_with_flat_labels_or_a_volume():
    with pytest.raises(ValueError, match="Reshape"):
        plot.overlay(IMAGE, LABELS.ravel())
    with pytest.raises(ValueError, match="one plane"):
        plot.overlay(np.stack([IMAGE] * 5), np.stack([LABELS] * 5))


@pytest.mark.parametrize("shape", [(20, 30), (5, 12, 14)])
def test_edge_maps_have_a_panel_for_each_axis_and_class(shape):
    image, _ = make_phantom(shape, 2, noise=0.2, blur=3, random_state=0)
    features = ImageFeatures(channel_axis=None)
    model = make_pipeline(features, StudentTSVGMM(2, random_state=0)).fit([image])
    axes = plot.plot_edge_maps(model)
    assert axes.shape == (len(shape), 2)
    expected = model[-1].edge_maps()[0, 1]
    shown = axes[1, 0].images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(shown, expected[2] if len(shape) == 3 else expected)
    with pytest.raises(ValueError, match="ax must hold"):
        plot.plot_edge_maps(model, ax=axes[0])
    with pytest.raises(ValueError, match="MGMMTree"):
        plot.plot_tree(model)


def test_without_matplotlib_the_extra_is_named(monkeypatch, pipe):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    for draw in (plot.plot_ellipses, plot.plot_tree, plot.plot_mixture):
        with pytest.raises(ImportError, match=r"sklearn-mgmm\[plot\]"):
            draw(pipe)
    assert plot.overlay(IMAGE, LABELS).shape == (30, 50, 4)

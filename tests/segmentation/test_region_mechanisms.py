"""What makes two regions dearer to merge, one measure at a time."""

import numpy as np
import pytest
from skimage import data

from sklearn_mgmm import segment
from sklearn_mgmm.metrics import covering
from sklearn_mgmm.segmentation import _consensus


@pytest.fixture(scope="module")
def cost():
    """Return the level at which two regions of a photograph would merge."""
    colors = data.astronaut()[::8, ::8] / np.float32(2.55)
    valid = np.ones(colors.shape[:2], bool)
    _, (graph, *_), weights = _consensus._build_graphs(
        colors, valid, np.empty((0, 1, 1)), 0, None
    )
    n_measures = len(graph.variances)

    def level(cues=(1, 1, 1, 1), differing=0):
        means = np.zeros((2, n_measures + 1))
        means[:, 0], means[1, 1 + differing] = 1, 5
        two = graph._replace(
            statistics=5000 * means[:, None] * means[..., None],
            variances=np.ones(n_measures),
            features=np.empty((2, 0)),
            pairs=np.array([[0, 1]]),
            lengths=np.array([50.0]),
            cues=np.array([cues], float),
        )
        return _consensus._merge_by_consensus([two], [], weights)[1][0]

    return level


@pytest.mark.parametrize("cue", range(4), ids=["edge", "step", "texture", "straight"])
def test_each_cue_along_a_border_keeps_its_regions_apart(cost, cue):
    assert cost(cues=1 + 9 * np.eye(4)[cue]) > cost() + 0.3


def test_a_difference_in_colour_counts_for_more_than_one_in_texture(cost):
    assert cost(differing=0) > cost(differing=5) + 0.3


@pytest.mark.parametrize("photo", [data.astronaut, data.coffee])
def test_a_photograph_of_sixteen_levels_keeps_its_regions(photo):
    image = photo()[::3, ::3]
    assert covering(segment(image), segment(image // 16 + 100)) > 0.5

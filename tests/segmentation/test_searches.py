import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV

from sklearn_mgmm import ImageFeatures, MixtureSegmenter
from sklearn_mgmm.metrics import get_scorer

TONES = np.repeat([0, 1, 2], 8)[:, None] * np.ones(24, int)
IMAGE = np.random.default_rng(0).normal(1000 * TONES - 900, 20)


def segmenter(**options):
    features = ImageFeatures(position=False, color="gray")
    return MixtureSegmenter(GaussianMixture(3, random_state=0), features, **options)


def test_a_clone_keeps_the_features_of_a_frozen_model():
    fitted = segmenter(shared=True).fit([IMAGE])
    frozen = MixtureSegmenter(FrozenEstimator(fitted.model_), fitted.features_)
    assert_array_equal(
        sklearn.clone(frozen).predict([IMAGE[:16]])[0], fitted.predict([IMAGE])[0][:16]
    )


@pytest.mark.parametrize("name", ["rand_index", "covering"])
def test_routed_weights_reach_a_scorer(name):
    maps = [TONES, 0 * TONES] * 2
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer(name).set_score_request(sample_weight=True)
        search = GridSearchCV(segmenter(), {}, scoring=scorer, cv=2)
        search.fit([IMAGE] * 4, maps, sample_weight=np.array([1, 0, 1, 0]))
    assert search.best_score_ == 1


def test_a_search_takes_weights_by_image():
    with sklearn.config_context(enable_metadata_routing=False):
        search = GridSearchCV(segmenter(), {}, cv=2, error_score="raise")
        search.fit([IMAGE] * 4, [TONES] * 4, sample_weight=np.arange(1, 5))
    assert search.best_score_ == 1

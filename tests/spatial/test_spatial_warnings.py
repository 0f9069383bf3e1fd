import pytest

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom


@pytest.mark.parametrize("shading", ["auto", False])
@pytest.mark.parametrize("method", ["predict", "score", "adapt"])
def test_a_warning_points_at_the_users_line(method, shading):
    image, _ = make_phantom((48, 48), 2, random_state=0)
    model = StudentTSVGMM(2, shading=shading).fit(ImageFeatures().transform([image]))
    with pytest.warns(UserWarning, match="exposure") as caught:
        getattr(model, method)(ImageFeatures().transform([image + 100]))
    assert {warning.filename for warning in caught} == {__file__}

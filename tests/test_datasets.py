import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import savemat

from sklearn_mgmm import datasets


@pytest.mark.parametrize("make", [datasets.make_phantom, datasets.make_line_phantom])
@pytest.mark.parametrize("shape", [(90, 120), (20, 30, 40)])
def test_phantom_is_its_labels_plus_noise(make, shape):
    image, labels = make(shape, 3, noise=0.3, blur=4, random_state=0)
    assert image.shape == labels.shape == shape
    assert np.unique(labels).tolist() == [0, 1, 2]
    assert (image - labels).std() == pytest.approx(0.3, rel=0.03)
    assert (labels[1:] == labels[:-1]).mean() > 0.8
    np.testing.assert_array_equal(
        image, make(shape, 3, noise=0.3, blur=4, random_state=0)[0]
    )


def test_lines_are_two_pixels_wide():
    lines = datasets.make_line_phantom(random_state=0)[1] == 3
    assert (ndimage.binary_opening(lines, np.ones((2, 2))) == lines).all()
    assert not ndimage.binary_erosion(lines, np.ones((3, 3))).any()


def test_true_flow_carries_one_frame_to_the_next():
    (frame, following), labels, flow = datasets.make_moving_layers(
        (80, 100), noise=0, random_state=0
    )
    y, x = np.indices(labels.shape)
    back = ndimage.map_coordinates(following, [y + flow[..., 1], x + flow[..., 0]])
    for layer in (0, 1):
        inside = ndimage.binary_erosion(labels == layer, iterations=7)
        np.testing.assert_allclose(back[inside], frame[inside], atol=0.003)


@pytest.mark.parametrize(
    "bad", [{"shape": (5,)}, {"shape": 5}, {"n_classes": 0}, {"noise": -1}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        datasets.make_phantom(**bad)


def test_load_bsds(tmp_path):
    with pytest.raises(FileNotFoundError, match="groundTruth"):
        datasets.load_bsds(tmp_path)
    for part in ("images", "groundTruth"):
        (tmp_path / part / "val").mkdir(parents=True)
    drawn = np.arange(1, 7, dtype=np.uint16).reshape(2, 3)
    people = np.array([[{"Segmentation": drawn}, {"Segmentation": drawn[::-1]}]])
    Image.new("RGB", (3, 2)).save(tmp_path / "images/val/42.jpg")
    savemat(tmp_path / "groundTruth/val/42.mat", {"groundTruth": people})

    data = datasets.load_bsds(tmp_path)
    assert data.names == ["42"]
    assert data.images[0].shape == (2, 3, 3)
    np.testing.assert_array_equal(data.maps, [[drawn - 1, drawn[::-1] - 1]])

"""Objects that users store, and the answers that they must keep giving.

To record a format, install its release and run ``python cases.py FOLDER``. Use the
oldest allowed dependencies, whose pickles the newer ones can read.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from skimage.data import coffee
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_mgmm as mgmm
from sklearn_mgmm.datasets import make_moving_layers, make_phantom
from sklearn_mgmm.metrics import get_scorer


def make_inputs():
    image, truth = make_phantom((40, 48), 3, blur=5, noise=0.4, random_state=0)
    other, other_truth = make_phantom((56, 44), 3, blur=5, noise=0.4, random_state=1)
    volume = make_phantom((10, 12, 14), 2, blur=2, noise=0.3, random_state=0)[0]
    volume[:3, :4] = np.nan
    table = make_blobs(300, 3, centers=4, random_state=2)[0]
    features = mgmm.ImageFeatures(channel_axis=None)
    return {
        "table": table,
        "padded": np.insert(table, 1, 7.0, axis=1),
        "image": image,
        "truth": truth,
        "other": other,
        "other_truth": other_truth,
        "rows": features.fit_transform([image]),
        "other_rows": features.fit_transform([other]),
        "voxels": features.fit_transform([volume]),
        "photo": coffee()[::10, ::10],
        "deep": coffee()[::20, ::20].astype(np.uint16) * 16,
        "pair": np.array(make_moving_layers((24, 32), random_state=0)[0]),
    }


def make_objects(data):
    """Return each object, and the name of the input that it was fitted to."""

    def tree(**parameters):
        return mgmm.MGMMTree(random_state=0, **parameters)

    def spatial(*arguments, **parameters):
        return mgmm.StudentTSVGMM(*arguments, random_state=0, **parameters)

    def scaled(model):
        return make_pipeline(mgmm.ImageFeatures(), StandardScaler(), model)

    unfitted = {
        "tree": (tree(), "table"),
        "tree_constant_column": (tree(refine=False, split_penalty=2.0), "padded"),
        "spatial": (spatial(), "rows"),
        "spatial_paper": (spatial(3, init_params="kmeans", prior="gaussian"), "rows"),
        "spatial_volume": (spatial(2), "voxels"),
        "spatial_table": (spatial(4, coords=None), "padded"),
        "pipeline_tree": (scaled(tree(max_leaf_nodes=6)), "photo"),
        "pipeline_deep": (scaled(tree(max_leaf_nodes=4)), "deep"),
        "pipeline_spatial": (scaled(spatial(3)), "image"),
        "pipeline_colour": (make_pipeline(mgmm.ImageFeatures(), spatial(3)), "photo"),
        "motion_features": (mgmm.MotionFeatures(), "pair"),
        "stereo_features": (mgmm.StereoFeatures(), "pair"),
        "mixture_segmenter": (mgmm.MixtureSegmenter(spatial(3)), "image"),
        "region_segmenter": (mgmm.RegionSegmenter(4), "photo"),
    }
    objects = {
        name: (estimator.fit(as_input(data, key)), key)
        for name, (estimator, key) in unfitted.items()
    }
    objects["tree_cut"] = objects["tree"][0].cut(max_leaf_nodes=2), "table"
    objects["tree_unfitted"] = tree(max_leaf_nodes=3), ""
    objects["spatial_unfitted"] = spatial(3), ""
    objects["hierarchy"] = mgmm.RegionSegmenter().hierarchy(data["photo"]), ""
    objects["scorer"] = get_scorer("neg_variation_of_information"), ""
    return objects


def as_input(data, key):
    if key == "pair":
        return [tuple(data[key])]
    return [data[key]] if key in ("image", "other", "photo", "deep") else data[key]


class Halves:
    """A segmenter that no release can change."""

    def predict(self, images):
        return [(image > 1) * 1 for image in images]


def answers(name, stored, key, data):
    """Return what an object says of the input that it was fitted to."""
    if name == "hierarchy":
        cuts = [stored.cut(), stored.cut(5), stored.cut(scale=0.1)]
        return {"cuts": np.array(cuts), "strength": stored.boundary_strength()}
    if name == "scorer":
        return {"score": stored(Halves(), [data["image"]], [data["truth"]])}
    methods = ["predict", "predict_proba", "score_samples", "transform"] if key else []
    found = {
        method: np.asarray(getattr(stored, method)(as_input(data, key)))
        for method in methods
        if hasattr(stored, method)
    }
    if getattr(stored, "n_images_", 0):
        found["image"] = stored.to_image(stored.labels_)
        found["proportions"] = stored.proportion_maps()
        found["edges"] = stored.edge_maps()
    return found


def record(folder):
    data = make_inputs()
    objects = make_objects(data)
    results = {
        f"{name}.{question}": answer
        for name, (stored, key) in objects.items()
        for question, answer in answers(name, stored, key, data).items()
    }
    for name in ("spatial", "spatial_paper"):
        results[f"{name}:other"] = objects[name][0].predict(data["other_rows"])
    results["pipeline_spatial:other"] = objects["pipeline_spatial"][0].predict(
        [data["other"]]
    )
    for name, pair in objects.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(pair, protocol=4))
    np.savez_compressed(folder / "inputs.npz", **data)
    compact = {name: np.float32(answer) for name, answer in results.items()}
    np.savez_compressed(folder / "answers.npz", **compact)


if __name__ == "__main__":
    record(Path(sys.argv[1]))

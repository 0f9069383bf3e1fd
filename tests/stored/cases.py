"""Objects that users store, and the answers that they must keep giving.

To record a format, install its release and run ``python cases.py FOLDER``. Use the
oldest allowed dependencies, whose pickles the newer ones can read.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK
import tifffile
from nibabel import Nifti1Image
from skimage.data import coffee
from sklearn.datasets import make_blobs, make_moons
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import sklearn_mgmm as mgmm
from sklearn_mgmm import io
from sklearn_mgmm.datasets import make_moving_layers, make_phantom
from sklearn_mgmm.metrics import get_scorer

SEEDED_SEGMENTERS = [
    "seeded_segmenter",
    "classifier_segmenter",
    "hard_classifier_segmenter",
]


def make_inputs():
    image, truth = make_phantom((40, 48), 3, blur=5, noise=0.4, random_state=0)
    other, other_truth = make_phantom((56, 44), 3, blur=5, noise=0.4, random_state=1)
    volume = make_phantom((10, 12, 14), 2, blur=2, noise=0.3, random_state=0)[0]
    volume[:3, :4] = np.nan
    table = make_blobs(300, 3, centers=4, random_state=2)[0]
    features = mgmm.ImageFeatures(channel_axis=None)
    rng = np.random.default_rng(0)
    light = np.linspace(0.6, 1.4, 48)
    sharp = truth + rng.normal(0, 0.15, truth.shape)
    hot = sharp.copy()
    hot[5, 5] = 65535
    cube = rng.normal(size=(20, 24, 12)) + 2 * truth[::2, ::2, None]
    seeds = np.full(truth.shape, -1)
    seeds[::4, ::4] = np.array([7, 2, 7])[truth[::4, ::4]]
    far = table.copy()
    far[0, 0] = 9999
    gaps = np.where(rng.random(table.shape) < 0.1, np.nan, table)
    wide = make_blobs(150, 60, centers=3, random_state=1)[0].round(2)
    return {
        "gaps": gaps,
        "wide": wide,
        "wide_gaps": np.where(rng.random(wide.shape) < 0.03, np.nan, wide),
        "flagged": np.c_[table, rng.random(300) < 0.3],
        "marked_gaps": np.insert(np.nan_to_num(gaps, nan=-999), 1, -999, axis=1),
        "frame": gaps,
        "long": make_blobs(4500, 2, centers=3, random_state=1)[0].round(2),
        "cube_seeds": seeds[::2, ::2],
        "far": far,
        "moons": make_moons(400, noise=0.05, random_state=0)[0],
        "seeds": seeds,
        "shaded_rows": features.fit_transform([(sharp + 2) * light]),
        "hot_rows": features.fit_transform([hot]),
        "two_images": features.fit_transform([image[:24], other[:20]]),
        "cube_rows": mgmm.ImageFeatures(channel_axis=-1).fit_transform([cube]),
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

    def imputer(**parameters):
        return mgmm.MGMMImputer(random_state=0, **parameters)

    def shared(model):
        return mgmm.MixtureSegmenter(model, shared=True)

    unfitted = {
        "tree": (tree(), "table"),
        "tree_constant_column": (tree(refine=False, split_penalty=2.0), "padded"),
        "spatial": (spatial(), "rows"),
        "spatial_paper": (spatial(3, algorithm="map_em", prior="gaussian"), "rows"),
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
        "image_features": (mgmm.ImageFeatures(texture="contrast"), "deep"),
        "tree_gaps": (tree(), "gaps"),
        "tree_outliers": (tree(), "far"),
        "tree_tied": (tree(n_components=3, covariance_type="tied"), "table"),
        "clustering": (mgmm.MGMMClustering(random_state=0), "moons"),
        "clustering_gaps": (mgmm.MGMMClustering(3, random_state=0), "gaps"),
        "spatial_shaded": (spatial(3), "shaded_rows"),
        "spatial_flat": (spatial(3, shading=False, smoothing=1.0), "rows"),
        "spatial_hot": (spatial(3), "hot_rows"),
        "spatial_two_images": (spatial(3), "two_images"),
        "spatial_bands": (spatial(3), "cube_rows"),
        "spatial_student_paper": (spatial(3, algorithm="map_em"), "rows"),
        "shared_segmenter": (shared(spatial(3)), "image"),
        "tree_wide": (tree(), "wide"),
        "tree_frame": (tree(), "frame"),
        "tree_flagged": (tree(covariance_type="diag"), "flagged"),
        "clustering_wide": (mgmm.MGMMClustering(random_state=0), "wide_gaps"),
        "clustering_frame": (mgmm.MGMMClustering(random_state=0), "frame"),
        "clustering_flagged": (mgmm.MGMMClustering(random_state=0), "flagged"),
        "imputer": (imputer(), "gaps"),
        "imputer_wide": (imputer(), "wide_gaps"),
        "imputer_frame": (imputer(add_indicator=True), "frame"),
        "imputer_marked": (
            imputer(missing_values=-999, keep_empty_features=True),
            "marked_gaps",
        ),
        "imputer_draws": (imputer(sample_posterior=True), "gaps"),
        "detector": (mgmm.MGMMOutlierDetector(random_state=0), "far"),
        "detector_wide": (mgmm.MGMMOutlierDetector(random_state=0), "wide_gaps"),
        "detector_frame": (
            mgmm.MGMMOutlierDetector(contamination=0.05, random_state=0),
            "frame",
        ),
        "spatial_each": (spatial(3, exposure="each"), "rows"),
        "shared_tree_segmenter": (shared(tree(n_components=3)), "image"),
    }
    objects = {
        name: (estimator.fit(as_input(data, key)), key)
        for name, (estimator, key) in unfitted.items()
    }
    objects["tree_cut"] = objects["tree"][0].cut(max_leaf_nodes=2), "table"
    stream = tree()
    for batch in np.array_split(data["table"], 3):
        stream.partial_fit(batch)
    objects["tree_stream"] = stream, "table"
    objects["clustering_cut"] = objects["clustering"][0].cut(4), "moons"
    objects["spatial_seeds"] = spatial().fit(data["rows"], seeds=data["seeds"]), "rows"
    objects["tree_long_stream"] = tree().partial_fit(data["long"]), "long"
    objects["tree_long_stream"][0].partial_fit(data["long"][:50] + 30)
    seeded = spatial().fit(data["cube_rows"], seeds=data["cube_seeds"])
    objects["spatial_seeded_bands"] = seeded, "cube_rows"
    models = spatial(), GaussianNB(), LinearSVC(dual=False)
    for name, model in zip(SEEDED_SEGMENTERS, models, strict=True):
        segmenter = shared(model).fit([data["image"]], seeds=[data["seeds"]])
        objects[name] = segmenter, "image"
    objects["imputer_unfitted"] = imputer(max_leaf_nodes=3), ""
    objects["detector_unfitted"] = mgmm.MGMMOutlierDetector(contamination=0.1), ""
    objects["clustering_unfitted"] = mgmm.MGMMClustering(3), ""
    shaded = objects["spatial_shaded"][0]
    objects["spatial_adapted"] = shaded.adapt(data["shaded_rows"]), "shaded_rows"
    objects["paper_unfitted"] = spatial(3, algorithm="map_em"), ""
    objects["tree_unfitted"] = tree(max_leaf_nodes=3), ""
    objects["spatial_unfitted"] = spatial(3), ""
    objects["hierarchy"] = mgmm.RegionSegmenter().hierarchy(data["photo"]), ""
    objects["scorer"] = get_scorer("neg_variation_of_information"), ""
    return objects


def as_input(data, key):
    if key == "pair":
        return [tuple(data[key])]
    if key == "frame":
        return pd.DataFrame(data[key], columns=["mass", "length", "age"])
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
    if name.startswith("detector") and key:
        found["decisions"] = stored.decision_function(as_input(data, key))
    if getattr(stored, "n_images_", 0):
        found["image"] = stored.to_image(stored.labels_)
        found["proportions"] = stored.proportion_maps()
        found["edges"] = stored.edge_maps()
    if name in ("spatial_shaded", "spatial_two_images"):
        found["shading"] = stored.shading_map()
    if name == "tree_gaps":
        found["imputed"] = stored.impute(data[key])
    return found


def record_label_files(folder, data):
    """Write labels in each format, with and without the geometry of a source."""
    plane = np.where(data["seeds"] == 7, -1, 300 * data["truth"])
    volume = np.array([plane, plane[::-1]])
    np.savez_compressed(folder / "labels.npz", plane=plane, volume=volume)
    for suffix in "png", "tif", "nii.gz":
        io.write_labels(folder / f"plane.labels.{suffix}", plane)
    for suffix in "tif", "nrrd", "mha":
        io.write_labels(folder / f"volume.labels.{suffix}", volume)

    scan = folder / "source.nii.gz"
    Nifti1Image(np.uint8(volume > 0), np.diag([3, 0.5, 0.5, 1])).to_filename(scan)
    io.write_labels(folder / "scan.labels.nii.gz", volume, like=scan)
    scan.unlink()

    scan = folder / "source.nrrd"
    image = SimpleITK.GetImageFromArray(np.uint8(volume > 0))
    image.SetSpacing((0.5, 0.7, 3))
    SimpleITK.WriteImage(image, str(scan))
    for suffix in "nrrd", "mha":
        io.write_labels(folder / f"scan.labels.{suffix}", volume, like=scan)
    scan.unlink()

    source = folder / "source.tif"
    metadata = {"axes": "ZYX", "spacing": 3.0, "unit": "um"}
    tifffile.imwrite(
        source, np.uint8(volume > 0), imagej=True, resolution=(2, 2), metadata=metadata
    )
    io.write_labels(folder / "stack.labels.tif", volume, like=source)
    utm = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32633)
    tags = [
        (33550, "d", 3, (10.0, 10.0, 0.0)),
        (33922, "d", 6, (0.0, 0.0, 0.0, 5e5, 4e6, 0.0)),
        (34735, "H", len(utm), utm),
    ]
    tifffile.imwrite(source, np.uint8(plane > 0), extratags=tags, metadata=None)
    io.write_labels(folder / "map.labels.tif", plane, like=source)
    source.unlink()


def record(folder):
    data = make_inputs()
    objects = make_objects(data)
    # Before any question, since an imputer's draws move its generator on.
    for name, pair in objects.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(pair, protocol=4))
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
    brighter = data["other_rows"] * [1, 1, 1.5] + [0, 0, 1]
    results["spatial:brighter"] = objects["spatial"][0].predict(brighter)
    for name in SEEDED_SEGMENTERS:
        results[f"{name}:other"] = objects[name][0].predict([data["other"]])
    results["spatial_seeds:other"] = objects["spatial_seeds"][0].predict(
        data["other_rows"]
    )
    record_label_files(folder, data)
    np.savez_compressed(folder / "inputs.npz", **data)
    compact = {name: np.float32(answer) for name, answer in results.items()}
    np.savez_compressed(folder / "answers.npz", **compact)


if __name__ == "__main__":
    record(Path(sys.argv[1]))

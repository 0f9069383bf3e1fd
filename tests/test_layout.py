import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sklearn_mgmm

ROOT = Path(sklearn_mgmm.__file__).parent
# A part may import only from itself and from later lines.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__", "plot", "motion"},
    {"segmentation", "cluster"},
    {"_pipeline"},
    {"spatial", "impute", "outliers"},
    {"tree", "features"},
    {"metrics", "io", "datasets"},
    {"_image", "_table"},
    {"_migrations"},
    {"_gaussian", "_grid"},
    {"_labels", "_sampling", "_simd", "_validation"},
    {"_frames"},
    {"_runtime"},
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else []
        for package, *rest in (name.split(".") for name in names):
            if package == "sklearn_mgmm":
                yield rest[0] if rest and rest[0] in RANK else "__init__"


def test_imports_go_one_way():
    for path in ROOT.rglob("*.py"):
        part = Path(path.relative_to(ROOT).parts[0]).stem
        for other in set(imported_parts(path)) - {part}:
            assert RANK[other] > RANK[part], f"{path} imports {other}"


def test_no_modules_import_each_other():
    def name_of(path):
        return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)

    imports = {
        name_of(path): {
            name
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom)
            for name in [node.module, *(f"{node.module}.{a.name}" for a in node.names)]
        }
        for path in ROOT.rglob("*.py")
    }
    TopologicalSorter(imports).prepare()  # It raises on a cycle, and names it.


def test_no_part_reads_the_private_attributes_of_another():
    shared = {"_asdict", "_make", "_replace", "_parameter_constraints"}
    shared |= {"_map_rows", "_read", "_schema"}  # The models of tables inherit these.
    defined, read = defaultdict(set), defaultdict(set)
    for path in ROOT.rglob("*.py"):
        part = Path(path.relative_to(ROOT).parts[0]).stem
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef):
                defined[node.name].add(part)
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                is_set = isinstance(node.ctx, ast.Store)
                (defined if is_set else read)[node.attr].add(part)
    for name in read.keys() & defined.keys() - shared:
        # The migrations must read what earlier versions stored.
        assert read[name] - {"_migrations"} <= defined[name], name


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("ImageFeatures", "features._image_features"),
        ("MGMMClustering", "cluster._estimator"),
        ("MGMMImputer", "impute._imputer"),
        ("MGMMSynthesizer", "impute._synthesizer"),
        ("MGMMOutlierDetector", "outliers._estimator"),
        ("MGMMTree", "tree._estimator"),
        ("MixtureSegmenter", "segmentation._mixture_segmenter"),
        ("MotionFeatures", "features._pair_features"),
        ("RegionHierarchy", "segmentation._hierarchy"),
        ("RegionSegmenter", "segmentation._region_segmenter"),
        ("StereoFeatures", "features._pair_features"),
        ("StudentTSVGMM", "spatial._estimator"),
    ],
)
def test_classes_stay_where_pickles_look_for_them(name, module):
    assert getattr(sklearn_mgmm, name).__module__ == f"sklearn_mgmm.{module}"

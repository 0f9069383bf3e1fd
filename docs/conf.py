"""Sphinx settings."""

import sklearn_mgmm

project = "sklearn-mgmm"
release = sklearn_mgmm.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
myst_heading_anchors = 2

autodoc_default_options = {"inherited-members": True, "members": True}
autodoc_typehints = "none"
numpydoc_show_class_members = False
templates_path = ["_templates"]

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "within_subsection_order": "ExampleTitleSortKey",
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_theme_options = {"navigation_depth": 2}


def _is_scikit_learns(app, what, name, member, skip, options):
    """Leave inherited methods, such as ``get_params``, to scikit-learn's own manual."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn.")


def setup(app):
    app.connect("autodoc-skip-member", _is_scikit_learns)

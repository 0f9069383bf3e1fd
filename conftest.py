"""Test options. This file is at the top so that they reach the doctests too."""

import pytest
import sklearn


def pytest_addoption(parser):
    parser.addoption(
        "--metadata-routing",
        action="store_true",
        help="switch on scikit-learn's metadata routing in every test",
    )


@pytest.fixture(autouse=True)
def _metadata_routing(request):
    enabled = request.config.getoption("--metadata-routing")
    with sklearn.config_context(enable_metadata_routing=enabled):
        yield

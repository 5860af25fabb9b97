import pytest
from support import Workspace


def pytest_addoption(parser):
    parser.addoption("--engines", action="store_true", help="also run the slow tests on real engines")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent.name == "engines" and not config.getoption("--engines"):
            item.add_marker(pytest.mark.skip(reason="downloads a real engine; run scripts/test --engines"))


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)

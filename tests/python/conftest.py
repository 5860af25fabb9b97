import os
import signal

import pytest
from support import Workspace
from workers import Host

SLOW_FOLDERS = ("engines", "servers", "tools")


def pytest_addoption(parser):
    parser.addoption(
        "--engines", action="store_true", help="also run the slow tests on real engines and tools"
    )


def pytest_configure():
    # Under nohup or in a background job these are ignored, and the processes that tests signal would be too.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent.name in SLOW_FOLDERS and not config.getoption("--engines"):
            item.add_marker(pytest.mark.skip(reason="needs a large download; run scripts/test --engines"))


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """A service notes there how far it has got."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.close()

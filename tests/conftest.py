import os
import sys

import pytest
from hypothesis import settings

from tests.support import ROOT

pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Set on import, so that no test, fixture or child process can reach AWS or a metadata address.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://localhost:9",
    TAILWALL_ADDRESS_URL="http://localhost:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
# Without bytecode, every command that a test starts would compile its imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


# The whole day boots a host of its own, before the shared one. A reboot ends what others left.
TURNS = {"test_whole_day.py": -1, "test_kubelet.py": 1, "test_fault_suite_reboot.py": 1}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """There is one rehearsal host, so its tests go to one worker. So do the lab's, since loading
    CDK and moto takes each worker ten seconds."""
    items.sort(key=lambda item: TURNS.get(item.path.name, 0))
    for item in items:
        if item.get_closest_marker("rehearsal"):
            item.add_marker(pytest.mark.xdist_group("rehearsal"))
        elif item.path.parent.name == "lab" and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group("lab"))


@pytest.fixture(scope="session", autouse=True)
def own_host_lock(tmp_path_factory):
    """Tests can run beside a real sweep."""
    os.environ["TAILWALL_LOCK"] = str(tmp_path_factory.mktemp("lock") / "tailwall.lock")


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    """Keeps `results/` and a recorded lab in the checkout out of reach."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    """Others' files, which are not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture
def simulated():
    """A 192-vCPU host for `--backend simulated`, in this process: use it with `support.call`."""
    from tests.simulated import simulating

    with simulating() as host:
        yield host

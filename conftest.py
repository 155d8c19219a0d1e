"""Rules for every test in the repository."""

import os
import signal
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from store_postgres import new_schema, restartable_server

ROOT = Path(__file__).parent
PACKAGES = ROOT / "packages"

# SDKs read these at import: no telemetry and no start-up fetches.
os.environ.update(
    DO_NOT_TRACK="1",
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    AWS_EC2_METADATA_DISABLED="true",
)


def pytest_addoption(parser):
    parser.addoption("--without-quick", action="store_true", help="leave out the tests that `hatch run test` runs")
    parser.addoption("--full", action="store_true", help="also run the tests marked `needs`")


def pytest_configure(config):
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # a background job's children would ignore Ctrl-C too
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "needs(what): needs more than Python and pip, or is slow; runs under --full")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--without-quick"):
        hatch = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["hatch"]
        quick = tuple(f"{member}/" for member in hatch["envs"]["default"]["workspace"]["members"])
        items[:] = [item for item in items if item.get_closest_marker("needs") or not item.nodeid.startswith(quick)]
    if config.getoption("--full"):
        return
    for item in items:
        if marker := item.get_closest_marker("needs"):
            item.add_marker(pytest.mark.skip(reason=f"needs {marker.args[0]}: run .ci/run"))


class UninstalledModule(pytest.Module):
    def collect(self):
        pytest.skip(f"ferrule-{self.path.relative_to(PACKAGES).parts[0]} is not installed here: run .ci/run")


def pytest_pycollect_makemodule(module_path, parent):
    if parent.config.getoption("--full") or not module_path.is_relative_to(PACKAGES):
        return None
    package = module_path.relative_to(PACKAGES).parts[0]
    if package == "core" or find_spec("ferrule_" + package.replace("-", "_")):
        return None
    return UninstalledModule.from_parent(parent, path=module_path)


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch, tmp_path_factory):
    """Keep a developer's own settings and stored runs out of the tests."""
    for name in ("FERRULE_MODEL", "FERRULE_PLUGINS", "FERRULE_POLICY", "FERRULE_STORE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "data"))


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/store/runs.db"


@pytest.fixture(scope="session")
def postgres():
    with restartable_server() as server:
        yield server


@pytest.fixture
def postgres_server(postgres):
    return postgres.url


@pytest.fixture
def postgres_url(postgres_server):
    return new_schema(postgres_server)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    from ferrule import tool

    @tool(requires_approval=True)
    def pay(euros: int) -> str:
        """Pay a bill."""
        paid.append(euros)
        return f"paid {euros}"

    return pay

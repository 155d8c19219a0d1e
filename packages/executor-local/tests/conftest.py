from contextlib import ExitStack

import pytest
from network_helpers import Resolver, Server

from ferrule_executor_local import LocalPythonExecutor, _check, _fork_server, _launcher
from ferrule_sandbox import guest_command


@pytest.fixture
def sandbox():
    """Makes executors that may import anything, and cleans them up."""
    with ExitStack() as stack:

        def make(kind=LocalPythonExecutor, imports=("*",), **options):
            return stack.enter_context(kind(imports, **{"timeout_seconds": 120, **options}))

        yield make


@pytest.fixture
def fork_server(monkeypatch):
    """Gives the test a fork server of its own, with no confinement checked. `prelude` is run in it before it serves."""
    server = _fork_server.ForkServer()
    monkeypatch.setattr(_launcher, "FORK_SERVER", server)
    monkeypatch.setattr(_check, "_reports", {})
    _launcher._warn_once.cache_clear()

    def make(prelude=""):
        command = guest_command("serve_forks")
        *setup, serve = command[3].splitlines()
        command[3] = "\n".join([*setup, prelude, serve])
        monkeypatch.setattr(_fork_server, "guest_command", lambda _: command)
        return server

    yield make
    server.stop()


@pytest.fixture
def resolver(monkeypatch):
    return Resolver(monkeypatch)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "hello").write_text("hello")
    with Server(tmp_path) as server:
        yield server

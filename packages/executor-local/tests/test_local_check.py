"""Only what a sandbox was seen to be refused counts as enforced."""

import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from local_helpers import WithoutFork, lacking, on_linux

from ferrule.errors import ExecutorError
from ferrule_executor_local import ConfinementReport, LocalPythonExecutor, _check
from ferrule_sandbox.supervision import FILE_DETAILS, FILES, NETWORK, PROCESSES, SIGNALS

# A kernel that accepts the rules and ignores them, so that the worker believes itself confined.
IGNORES_LANDLOCK = "from _ferrule_guest.confinement import landlock; landlock.restrict = lambda rules: None\n"
IGNORES_SECCOMP = "from _ferrule_guest.confinement import seccomp; seccomp.install = lambda policy: None\n"


@on_linux
@pytest.mark.parametrize("network", [False, True])
def test_every_attempt_is_refused_here(network):
    report = LocalPythonExecutor(network=network).check_confinement()
    assert (set(report.attempts.values()), len(report.attempts)) == ({"refused"}, 10 if network else 12)
    assert report.guarantees == dict.fromkeys([FILES, FILE_DETAILS, NETWORK, PROCESSES, SIGNALS], True)


@on_linux
def test_a_worker_that_claims_to_be_confined_and_is_not_is_found_out(fork_server, sandbox):
    fork_server(IGNORES_LANDLOCK + IGNORES_SECCOMP)
    executor = sandbox(imports=[])
    executor.allow_any_import()
    report = executor.check_confinement()
    assert (report.lacking, set(report.attempts.values())) == (set(), {"allowed"})
    assert (executor.confined, executor.imports_anything, report.gaps) == (False, False, [FILES, NETWORK, PROCESSES])
    with pytest.warns(RuntimeWarning, match="cannot keep code away from your files, or keep code away from sockets"):
        assert executor("1 + 1").output == 2
    with pytest.raises(ExecutorError, match=r"away from your files.*require_confinement is set"):
        sandbox(require_confinement=True)("1")


@on_linux
@pytest.mark.parametrize(
    ("prelude", "gaps"), [(IGNORES_LANDLOCK, [FILES, PROCESSES]), (IGNORES_SECCOMP, [FILE_DETAILS, NETWORK])]
)
def test_each_gap_is_told_apart(fork_server, prelude, gaps):
    fork_server(prelude)
    assert LocalPythonExecutor().check_confinement().gaps == gaps


@on_linux
@pytest.mark.filterwarnings("ignore:This system cannot")
@pytest.mark.parametrize("kind", [LocalPythonExecutor, WithoutFork])
@pytest.mark.parametrize("features", [{}, {"landlock": 0}, {"landlock": 4}, {"seccomp": False}])
def test_confined_is_the_same_before_and_after_the_first_block(sandbox, kind, features):
    executor = sandbox(type("Executor", (lacking(**features), kind), {}))
    expected = not features or (features == {"landlock": 4} and kind.forks)
    assert executor.confined is expected
    executor("1")
    assert executor.confined is expected


@on_linux
def test_it_runs_once_and_leaves_nothing(fork_server, sandbox, monkeypatch, tmp_path):
    fork_server()
    (temporary := tmp_path / ("too long for a socket é'" * 5)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    canaries, set_out = [], _check.Prober.__call__
    monkeypatch.setattr(_check.Prober, "__call__", lambda self, code: canaries.append(code) or set_out(self, code))
    executors = [sandbox(read=["/tmp", tmp_path], memory_mb=100 + n) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda executor: executor.confined, executors))
    assert (len(canaries), os.listdir(temporary)) == (1, [])
    assert not os.path.exists(os.path.dirname(canaries[0].split("{'file': '")[1].split("'")[0]))


@on_linux
def test_a_host_that_cannot_listen_still_sees_the_refusals(fork_server, monkeypatch):
    def bind(self, address):
        raise OSError("no loopback interface")

    fork_server()
    monkeypatch.setattr(socket.socket, "bind", bind)
    assert LocalPythonExecutor().confined


def test_an_attempt_that_fails_for_another_reason_proves_nothing():
    refused = {attempt: "refused" for attempts in _check._ATTEMPTS.values() for attempt in attempts}
    assert ConfinementReport(refused).gaps == []
    assert ConfinementReport(refused | {"connect by TCP": "Connection refused"}).gaps == [NETWORK]
    assert ConfinementReport({}).gaps == [FILES, NETWORK, PROCESSES]
    assert ConfinementReport(refused).without([SIGNALS]).gaps == [SIGNALS]


@pytest.mark.parametrize(
    ("allowed", "enforced", "gaps"),
    [
        ([], [FILES, NETWORK, PROCESSES], []),
        (["signal a process"], [FILES, NETWORK], [SIGNALS]),
        (["inspect a process"], [FILES, NETWORK, SIGNALS], [PROCESSES]),
        (["change times"], [NETWORK, PROCESSES], [FILE_DETAILS]),
    ],
)
def test_no_guarantee_is_claimed_twice_or_with_a_gap_in_it(allowed, enforced, gaps):
    refused = {attempt: "refused" for attempts in _check._ATTEMPTS.values() for attempt in attempts}
    report = ConfinementReport(refused | dict.fromkeys(allowed, "allowed"))
    assert (report.enforced, report.gaps) == (enforced, gaps)


def test_where_nothing_confines_every_attempt_is_seen_to_succeed():
    executor = lacking(linux=False)()
    assert (set(executor.check_confinement().attempts.values()), executor.confined) == ({"allowed"}, False)

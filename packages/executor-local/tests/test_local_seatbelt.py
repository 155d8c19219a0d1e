"""Seatbelt's profile. Only the last test needs a Mac: the others see what would be handed to it."""

import json
import os
import re
import socket
import sys

import pytest
from local_helpers import attempt, lacking

from ferrule.errors import ExecutorError
from ferrule_executor_local import ConfinementReport, _check
from ferrule_sandbox.guest.confinement import seatbelt

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="uses the fork server")

# Has the C function's signature, notes its arguments, and enforces nothing.
STAND_IN = """
import ctypes, itertools, json, os
from _ferrule_guest.confinement.kernel import libc
libc()
Words = ctypes.POINTER(ctypes.c_char_p)
refusal = {refusal!r}
@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_uint64, Words, Words)
def initialize(rules, flags, parameters, error):
    words = [os.fsdecode(word) for word in itertools.takewhile(bool, parameters)]
    with open({log!r}, "a") as log:
        print(json.dumps([rules.decode(), flags, dict(zip(words[::2], words[1::2]))]), file=log)
    error[0] = refusal
    return -1 if refusal else 0
ctypes.CDLL = lambda *_, **__: types.SimpleNamespace(sandbox_init_with_parameters=initialize)
"""


def settings(network=False, read=(), write=(), listed=()):
    plan = {"read": list(read), "list": list(listed), "connect": list(read)}
    return {"scratch": "/w/scratch", "home": "/w/home", "write": list(write), "network": network, "confine": plan}


def granted(profile, operation):
    rules = [rule for rule in profile.rules.splitlines() if f" {operation} " in rule]
    return {profile.parameters[name] for rule in rules for name in re.findall(r'\(param "(\w+)"\)', rule)}


@pytest.mark.parametrize("network", [False, True])
def test_the_profile_grants_what_the_options_do(network):
    profile = seatbelt.profile(settings(network, read=["/in"], write=["/out"], listed=["/project"]))
    writable = {"/w/scratch", "/w/home", "/out"}
    assert profile.rules.startswith("(version 1)\n(deny default)\n")
    assert (granted(profile, "file-read*"), granted(profile, "file-write*")) == ({"/in", *writable}, writable)
    assert granted(profile, "(vnode-type DIRECTORY)") == {"/project"}
    assert granted(profile, "network-outbound") == ({"/in", *writable} if network else set())
    assert ("network" in profile.rules, "trustd" in profile.rules) == (network, network)
    assert all(
        re.fullmatch(r"\(.*\)", rule) and rule.count("(") == rule.count(")") for rule in profile.rules.splitlines()
    )


@pytest.mark.parametrize("path", ['/a") (allow default) ("', "/a\\", "/a\n(allow default)", "/{0}; é \udcff"])
def test_no_path_changes_the_rules(path):
    odd, plain = (seatbelt.profile(settings(True, [each], [each], [each])) for each in (path, "/a"))
    assert (odd.rules, path in odd.parameters.values()) == (plain.rules, True)


def test_a_list_of_hosts_is_refused():
    with pytest.raises(OSError, match=r"list of hosts.*docker"):
        seatbelt.profile(settings() | {"allowed_hosts": ["api.example.com"]})


@pytest.mark.filterwarnings("ignore:This system cannot")
def test_it_is_opt_in_and_a_profile_that_enforces_nothing_is_refused(fork_server, sandbox, tmp_path, monkeypatch):
    (data := tmp_path / 'da"ta é').mkdir()
    fork_server(STAND_IN.format(refusal=None, log=str(log := tmp_path / "log")))
    mac = lacking(linux=False, seatbelt=True)
    assert (sandbox(mac)("1").output, log.exists()) == (1, False)
    executor = sandbox(mac, read=[data], require_confinement=True)
    with pytest.raises(ExecutorError, match=r"cannot keep code away from your files.*require_confinement"):
        executor("1")
    assert not executor.confined
    assert len(log.read_text().splitlines()) == 1  # the check's: the worker never had its settings
    refused = {attempt: "refused" for attempts in _check._ATTEMPTS.values() for attempt in attempts}
    monkeypatch.setattr(_check, "check", lambda executor: ConfinementReport(refused))
    assert sandbox(mac, read=[data], require_confinement=True)("1").output == 1
    rules, flags, paths = json.loads(log.read_text().splitlines()[-1])
    assert (flags, str(data) in granted(seatbelt.Profile(rules, paths), "file-read*")) == (0, True)


def test_the_systems_refusal_of_a_profile_is_passed_on(fork_server, sandbox, tmp_path):
    fork_server(STAND_IN.format(refusal=b"too large", log=str(tmp_path / "log")))
    with pytest.raises(ExecutorError, match=r"macOS refused a Seatbelt profile of \d+ paths \(too large\)"):
        sandbox(lacking(seatbelt=True), require_confinement=True)("1")


@pytest.mark.skipif(sys.platform != "darwin", reason="Seatbelt is macOS's")
def test_on_a_mac_code_works_and_is_confined(sandbox, tmp_path):
    for name in ("given", "private"):
        (tmp_path / name).write_text(name)
    executor = sandbox(read=[tmp_path / "given"], require_confinement=True)
    executor(f"import socket, subprocess, sys\nroot = {str(tmp_path)!r}\nopen('mine', 'w').close()")
    assert executor("subprocess.check_output([sys.executable, '-c', 'print(1)'])").output == b"1\n"
    assert executor("open(root + '/given').read()").output == "given"
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.create_connection({server.getsockname()})"
        attempts = ["open(root + '/private')", "open(root + '/given', 'a')", connect]
        assert {attempt(executor, each) for each in attempts} == {"PermissionError"}
    assert executor.confined

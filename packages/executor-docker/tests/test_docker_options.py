"""What can be shown without an engine."""

import os

import pytest

from ferrule import CodeAgent, DockerExecutor
from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.testing import ScriptedModel, code
from ferrule_executor_docker import Engine
from ferrule_executor_docker._grants import Grants


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"imag": "x"}, "Did you mean 'image'"),
        ({"image": ""}, "image must be one line of text"),
        ({"image": "a", "dockerfile_content": "FROM b"}, "cannot be combined"),
        ({"dockerfile_content": b"FROM b"}, "a Dockerfile's text"),
        ({"cpus": float("nan")}, "cpus must be a number"),
        ({"read": "data"}, "put it in brackets"),
        ({"write": ["/no/such/folder"]}, "does not exist: create it"),
        ({"read": ["/"]}, "root directory of its own"),
        ({"container_run_kwargs": {"mem_limt": "1g"}}, "Did you mean 'mem_limit'"),
        ({"container_run_kwargs": {"command": "sh"}}, "cannot set 'command'"),
        ({"container_run_kwargs": {"labels": "mine"}}, r"\['labels'\] must be a list or a dict"),
        ({"container_run_kwargs": {"privileged": True}, "require_confinement": True}, "could weaken"),
        ({"container_run_kwargs": {"network_mode": "host"}, "network": False}, "opens the network, which is off"),
    ],
)
def test_wrong_options_are_refused_at_once(options, told):
    with pytest.raises(ConfigurationError, match=told):
        DockerExecutor(**options)


def test_without_an_engine_the_run_ends_and_nothing_runs_elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    agent = CodeAgent(model=ScriptedModel([code("final_answer(1)")]), executor_type="docker", verbosity_level=0)
    with pytest.raises(ExecutorError, match=r"Docker cannot be reached \(.*\): start it, or set DOCKER_HOST"):
        agent.run("Answer.")


# Of what these engines' /info gave.
INFO = {"OSType": "linux", "CgroupVersion": "1", "MemoryLimit": True, "PidsLimit": True, "CpuCfsQuota": True}
DOCKER = INFO | {"ServerVersion": "20.10.24", "SecurityOptions": ["name=seccomp,profile=default"]}
ROOTLESS_DOCKER = DOCKER | {"SecurityOptions": ["name=seccomp,profile=default", "name=rootless"], "MemoryLimit": False}
ROOTLESS_PODMAN = DOCKER | {"ServerVersion": "4.3.1", "Rootless": True}


@pytest.mark.parametrize(("info", "user"), [(DOCKER, "1000:100"), (ROOTLESS_DOCKER, "0:0"), (ROOTLESS_PODMAN, "0:0")])
def test_a_user_who_is_not_root_keeps_their_identity(monkeypatch, tmp_path, info, user):
    monkeypatch.setattr(os, "geteuid", lambda: 1000, raising=False)
    monkeypatch.setattr(os, "getegid", lambda: 100, raising=False)
    assert Grants([], [tmp_path]).identity(["python3"], Engine.from_info(info)) == {"user": user}


def test_a_rootless_engine_has_limits_only_with_cgroup_v2():
    unlimited = [Engine.from_info(ROOTLESS_PODMAN | {"CgroupVersion": version}).unlimited for version in "12"]
    assert unlimited == [("memory", "CPU", "processes"), ()]


def test_podman_is_not_given_a_path_that_it_would_read_as_options(tmp_path):
    (path := tmp_path / "data,rw").mkdir()
    assert len(Grants([path], []).mounts(Engine.from_info(DOCKER))) == 1
    with pytest.raises(ConfigurationError, match=r"comma in .*data,rw.*rename it"):
        Grants([path], []).mounts(Engine.from_info(ROOTLESS_PODMAN))

"""What can be shown without an engine."""

import os

import pytest

from ferrule import CodeAgent, DockerExecutor
from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.testing import ScriptedModel, code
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
        ({"read": ["/"]}, "root folder of its own"),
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


def test_a_user_who_is_not_root_keeps_their_identity(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "getegid", lambda: 100)
    assert Grants([], [tmp_path]).identity(["python3"]) == {"user": "1000:100"}

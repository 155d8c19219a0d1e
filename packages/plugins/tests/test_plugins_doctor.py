"""`ferrule doctor`, with settings that lead only to this test's own files and listeners."""

import json
import socket
import sys
from importlib.util import find_spec

import pytest

from ferrule import ToolCallingAgent
from ferrule.testing import ScriptedModel, tool_call
from ferrule_cli import main
from ferrule_executor_local import LocalPythonExecutor

KEY = "not-a-real-key-0123456789"


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    monkeypatch.setenv("FERRULE_STORE", f"sqlite:///{tmp_path}/runs.db")
    monkeypatch.setenv("FERRULE_MODEL", "openai:some-model")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.fixture
def doctor(capsys):
    def run(*arguments):
        code = main(["doctor", "--json", *map(str, arguments)])
        report = json.loads(capsys.readouterr().out)
        assert code == any(finding["status"] == "problem" for findings in report.values() for finding in findings)
        return report

    return run


def said(findings, status):
    return " ".join(f"{each['text']} {each['fix']}".strip() for each in findings if each["status"] == status)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines code by default")
def test_a_sound_installation_has_no_problem(site):
    allowed = "ferrule-cli,ferrule-plugins,ferrule-executor-local,ferrule-models-openai,ferrule-store-sql"
    done = site.ferrule("doctor", FERRULE_PLUGINS=allowed)
    assert (done.returncode, done.stderr) == (0, "")
    assert [done.stdout.count(words) for words in ("was seen to keep code", "your files", "signalling")] == [3, 1, 1]
    for part in (
        "ferrule-store-sql 0.",
        "openai:some-model at api.openai.com",
        "OPENAI_API_KEY is set",
        "runs.db does not exist yet",
    ):
        assert part in done.stdout
    assert done.stdout.endswith("No problems found.\n")


def test_a_gap_comes_with_what_was_seen_and_a_fix(doctor, monkeypatch):
    monkeypatch.setattr(LocalPythonExecutor, "_features", {"linux": False, "seatbelt": False})
    sandbox = doctor()["sandbox"]
    assert said(sandbox, "ok") == ""
    for part in ("cannot keep code away from your files", "connect by TCP (allowed)", 'executor_type="docker"'):
        assert part in said(sandbox, "problem")


def test_no_request_is_sent_and_no_key_is_printed(doctor, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"127.0.0.1:{server.getsockname()[1]}"
        model = {"name": "openai:x", "api_base": f"http://me:first-secret@{host}/second-secret/v1", "temperature": 0.5}
        model |= {"api_key": "third-secret", "extra_headers": {"X-Own": "fourth-secret"}}
        (config := tmp_path / "agent.json").write_text(json.dumps({"model": model}))
        report = doctor("--config", config, "--store", "nosuch://me:fifth-secret@host/db?password=sixth-secret")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert f"at {host}, with api=chat" in said(report["model"], "ok")
    assert "temperature=0.5" in said(report["model"], "ok")
    assert "no store named 'nosuch'" in said(report["store"], "problem")
    assert ("-secret" in str(report), KEY in str(report)) == (False, False)


def test_each_problem_is_reported_and_stops_no_other_check(doctor, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_KEY")
    (tmp_path / "runs.db").write_text("This is no database, and it is long enough to show that.")
    report = doctor()
    assert "set OPENAI_API_KEY" in said(report["model"], "problem")
    assert "runs.db" in said(report["store"], "problem")
    if find_spec("ferrule_executor_docker"):
        assert "start it, or set DOCKER_HOST" in said(report["docker"], "problem")
    else:
        assert 'the extra "docker" with `' in said(report["docker"], "note")


def test_a_store_is_sound_only_if_it_can_take_a_run(doctor, tmp_path):
    model = ScriptedModel([tool_call("final_answer", answer=1)])
    ToolCallingAgent([], model, store="sqlite:///runs.db", verbosity_level=-1).run("Go.")
    assert "holds 1 run." in said(doctor()["store"], "ok")
    (tmp_path / "file").touch()
    (finding,) = doctor("--store", "sqlite:///file/new/runs.db")["store"]
    assert f"since {tmp_path / 'file'} cannot be written" in said([finding], "problem")


def test_a_plugins_faults_are_told_as_text_and_its_model_is_not_loaded(site):
    site.add("broken", f"raise RuntimeError('no luck with {KEY} \\x1b[2J')")
    offer = "import ferrule\n@ferrule.hookimpl\ndef register_models():\n    return {'heavy': lambda: 1 / 0, 'twin': id}"
    for name, source in (("first", offer), ("second", offer.replace("heavy", "other"))):
        site.add(name, source)
    done = site.ferrule("doctor", "--model", "heavy")
    assert (done.returncode, KEY in done.stdout, "\x1b" in done.stdout) == (1, False, False)
    for part in ("broken is broken", "Upgrade it", "'twin' is offered by", "Uninstall one", "The model was not loaded"):
        assert part in done.stdout

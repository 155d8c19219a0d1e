"""Code, files, sub-agents, teams and graphs."""

import subprocess
from dataclasses import dataclass
from urllib.parse import quote

import psutil
import pytest
from serve_helpers import QUIET, Client, answer, by_header, model_for, of_type, repeat_last, serving, until

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.errors import ConfigurationError, StoreError
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_serve import Limits, create_app, current_user
from ferrule_teams import END, START, Graph, Pipeline

READ_ALL = "import glob\nfinal_answer({name: open(name).read() for name in sorted(glob.glob('attachments/*'))})"


@tool(requires_approval=True)
def whoami() -> str:
    """The user."""
    return current_user()


def attach(client, path, task, *files):
    response = client.post(path, data={"task": task}, files=[("files", each) for each in files])
    assert response.status_code == 202, response.text
    return client.wait(response.json()["run_id"])


def test_attachments_reach_the_code_through_pauses_messages_and_forks(serve, store):
    edit = "open('attachments/a.csv', 'a').write('!')\nwhoami()\n"
    model = model_for(edit=[code(edit + READ_ALL)], read=[code(READ_ALL)])
    client = serve(CodeAgent([whoami], model, store=store, **QUIET), limits=Limits(idle_sandboxes=0))
    run_id = attach(client, "/runs", "edit", ("../../a.csv", b"x,y"))["run_id"]
    assert "'attachments/a.csv' has 3 bytes" in model.requests[0].messages[-1].text
    assert client.decide(run_id, approve=True)["output"] == {"attachments/a.csv": "x,y!"}
    later = attach(client, f"/runs/{run_id}/messages", "read", ("a.csv", b"new"), ("C:\\Users\\é $(x).txt", b""))
    assert later["output"] == {"attachments/a.csv": "x,y!", "attachments/a-2.csv": "new", "attachments/é _(x).txt": ""}
    assert client.get(f"/runs/{run_id}/files").json() == {"files": [{"name": "attachments/a.csv", "size": 4}]}
    fork = client.act(run_id, "fork", 201, step=1)["run_id"]
    client.delete(f"/runs/{run_id}").raise_for_status()
    assert client.say(fork, "read")["output"] == {"attachments/a.csv": "x,y!"}
    assert client.wait(client.start("read"))["output"] == {}


def test_a_sub_agent_gets_the_attachments_and_its_tools_the_user(serve, sqlite_url):
    script = [code("final_answer(whoami() + open('attachments/a.txt').read())")]
    helper = CodeAgent([whoami], ScriptedModel(script), name="helper", description="Reads.", **QUIET)
    model = model_for(go=[tool_call("helper", task="Read."), repeat_last])
    client = serve(ToolCallingAgent([], model, managed_agents=[helper], store=sqlite_url, **QUIET))
    run = attach(client, "/runs", "go", ("a.txt", b" was here"))
    assert run["pending"]["path"] == ["helper"]
    assert "ann was here" in client.decide(run["run_id"], approve=True)["output"]
    calls = of_type(client.events(run["run_id"]), "ToolCall")
    assert [(*each["path"], each["name"]) for each in calls] == [
        ("helper",),
        ("helper", "python_interpreter"),
        ("helper", "whoami"),
    ]
    assert {each["id"] for each in of_type(client.events(run["run_id"]), "ToolOutput")} == {
        each["id"] for each in calls
    }


def test_without_a_sandbox_the_model_is_shown_a_text_file_whole(serve, sqlite_url):
    client = serve(ToolCallingAgent([], model_for(go=[repeat_last]), store=sqlite_url, **QUIET))
    text = "".join(f"Zoë;{number}\r\n" for number in range(100))
    seen = attach(client, "/runs", "go", ("a.csv", text.encode("utf-16")), ("b.png", b"\x89PNG\0\0\1\2"))["output"]
    assert text in seen
    assert "'attachments/b.png' has 8 bytes. It is binary" in seen


def test_a_download_is_data_and_its_name_only_a_key(serve, sqlite_url, tmp_path):
    (canary := tmp_path / "canary").write_text("secret")
    odd = 'out/é "x"\r\nSet-Cookie: a.html'
    source = (
        f"import os, pathlib\nos.mkdir('out')\nopen({odd!r}, 'w').write('<script>1</script>')\n"
        f"open('big.bin', 'wb').write(b'ab' * 3_000_000)\nos.symlink({str(canary)!r}, 'link')\n"
        "final_answer([pathlib.Path('big.bin'), 'See ' + os.path.abspath('big.bin')])"
    )
    model = model_for(go=[code(source)], more=[code("open('more.txt', 'w').close()\nfinal_answer(1)")])
    client = serve(CodeAgent([], model, store=sqlite_url, **QUIET))
    run_id = client.start("go")
    assert client.wait(run_id)["output"] == ["big.bin", "See big.bin"]
    client.say(run_id, "more")
    files = f"/runs/{run_id}/files"
    assert [each["name"] for each in client.get(files).json()["files"]] == ["big.bin", "more.txt", odd]
    assert client.get(f"{files}/big.bin").content == b"ab" * 3_000_000
    page = client.get(f"{files}/{quote(odd)}")
    assert (page.text, page.headers["content-type"]) == ("<script>1</script>", "application/octet-stream")
    assert page.headers["content-disposition"] == f"attachment; filename*=UTF-8''{quote(odd[4:])}"
    for name in ("link", "out", str(canary), f"../../../..{canary}", "\0"):
        assert client.get(f"{files}/{quote(name, safe='')}").status_code == 404
    with Client(client.base_url, "bob") as bob:
        assert bob.get(f"{files}/big.bin").status_code == 404


def test_the_diff_applies_and_leaves_out_attachments(serve, sqlite_url, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "greet.py").write_text("print('Helo')\n")
    model = model_for(fix=[tool_call("edit_file", path="greet.py", old="Helo", new="Hello"), answer("fixed")])
    client = serve(ToolCallingAgent(["files"], model, workspace=project, store=sqlite_url, **QUIET))
    run_id = attach(client, "/runs", "fix", ("notes.txt", b"a typo"))["run_id"]
    assert (project / "greet.py").read_text() == "print('Helo')\n"
    subprocess.run(["git", "apply"], input=client.get(f"/runs/{run_id}/diff").content, cwd=project, check=True)
    assert {path.name: path.read_text() for path in project.iterdir()} == {"greet.py": "print('Hello')\n"}


@pytest.mark.parametrize("streams", [True, False])
def test_a_stream_has_the_thought_and_then_the_code_once(serve, sqlite_url, streams):
    model = model_for(go=["If a < b <co, I print.\n" + code("print(1)\n1 / 0"), code("final_answer(2)")])
    client = serve(CodeAgent([], model, store=sqlite_url, stream_outputs=streams, **QUIET))
    events = client.events(client.start("go"))
    assert "".join(each["text"] for each in of_type(events, "TextDelta")) == "If a < b <co, I print.\n"
    assert of_type(events, "ToolCall")[0]["arguments"] == {"code": "print(1)\n1 / 0"}
    output = of_type(events, "ToolOutput")[0]
    assert (output["output"], "ZeroDivisionError" in output["error"]) == ("1", True)


def test_live_sandboxes_are_bounded_and_cancel_ends_a_block(serve, sqlite_url, gate):
    model = model_for(spin=[code("hold()\nwhile True: pass")], pause=[code("final_answer(whoami())")])
    limits = Limits(sandboxes=1, idle_sandboxes=1, queued=1)
    client = serve(CodeAgent([whoami, gate.hold], model, store=sqlite_url, **QUIET), limits=limits)

    def processes():
        return len(psutil.Process().children(recursive=True))

    paused = [client.wait(client.start("pause"))["run_id"] for _ in range(2)]
    with_two = processes()
    paused += [client.wait(client.start("pause"))["run_id"] for _ in range(3)]
    until(lambda: processes() <= with_two)
    gate.open.set()
    spinning = client.start("spin")
    until(lambda: gate.calls)
    waiting = client.start("pause")
    assert client.post("/runs", json={"task": "pause"}).status_code == 429
    client.act(spinning, "cancel")
    assert (client.wait(spinning)["state"], client.wait(waiting)["state"]) == ("interrupted", "paused")
    assert client.decide(paused[0], approve=True)["output"] == "ann"


def test_a_team_is_served(serve, sqlite_url):
    member = ToolCallingAgent([whoami], ScriptedModel([tool_call("whoami"), repeat_last]), name="member", **QUIET)
    client = serve(Pipeline([member, lambda text: text.upper()], store=sqlite_url, **QUIET))
    run_id = client.start("go")
    assert client.decide(run_id, approve=True)["output"] == "ANN"
    events = client.events(run_id)
    assert len(of_type(events, "ToolCall")) == len(of_type(events, "ToolOutput")) == 3


@dataclass
class Post:
    brief: str
    draft: str = ""


def test_a_graph_stops_between_two_nodes_and_pauses_before_one(sqlite_url, gate):
    def graph():
        graph = Graph(Post, input="brief", store=sqlite_url, **QUIET)
        graph.add_node("write", lambda post: {"draft": f"{gate.hold('write')} by {current_user()}"})
        graph.add_node("check", lambda post: gate.calls.append("check"))
        graph.add_node("publish", lambda post: None, pause_before=True)
        for edge in ((START, "write"), ("write", "check"), ("check", "publish"), ("publish", END)):
            graph.add_edge(*edge)
        return graph

    with serving(app := create_app(graph(), authenticate=by_header)) as url, Client(url) as client:
        run_id = client.start("Tea")
        until(lambda: gate.calls)
        gate.open_when(lambda: app.service.is_stopping)
    assert gate.calls == ["write"]
    with serving(create_app(graph(), authenticate=by_header)) as url, Client(url) as client:
        run = client.decide(run_id, approve=True)
        assert (run["output"], run["unknown_outcomes"]) == ({"brief": "Tea", "draft": "held by ann"}, [])
        assert of_type(client.events(run_id), "NodeUpdate")[0]["path"] == ["write"]
        assert client.run(client.act(run_id, "fork", 201)["run_id"])["output"] == run["output"]
    assert gate.calls == ["write", "check"]


def test_a_store_that_cannot_be_used_is_refused_before_serving(tmp_path):
    (directory := tmp_path / "runs").mkdir()
    with pytest.raises(StoreError, match="is a directory"):
        create_app(ToolCallingAgent([], ScriptedModel([]), store=f"sqlite:///{directory}"))
    assert list(tmp_path.iterdir()) == [directory]


def test_an_agent_that_would_mix_its_users_up_is_refused(sqlite_url, tmp_path):
    model = ScriptedModel([])
    with pytest.raises(ConfigurationError, match="inprocess"):
        create_app(CodeAgent([], model, executor_type="inprocess", store=sqlite_url))
    with pytest.raises(ConfigurationError, match="Every user's code could read"):
        create_app(CodeAgent([], model, executor_kwargs={"read": [tmp_path]}, store=sqlite_url))
    with pytest.raises(ConfigurationError, match="one output_dir"):
        create_app(CodeAgent([], model, output_dir=tmp_path / "out", store=sqlite_url))
    with pytest.raises(ConfigurationError, match="PostgreSQL"):
        create_app(ToolCallingAgent([], model, store=sqlite_url), worker=False)

"""`ferrule serve` and `ferrule worker`."""

import runpy
import signal
import socket
from pathlib import Path

import pytest
from serve_helpers import Client, of_type, parse_events, serving, until
from starlette.requests import Request

from ferrule.errors import ConfigurationError
from ferrule.testing import ScriptedModel, code
from ferrule_cli import main
from ferrule_serve._tokens import bearer_tokens

MODEL = ["--model", "openai:x", "--api-base", "http://127.0.0.1:1/v1", "--api-key", "none", "--action-type", "code"]

MOUNTED = """
import socket, uvicorn, fastapi
from ferrule import ToolCallingAgent
from ferrule.testing import ScriptedModel, tool_call
from ferrule_serve import create_app
from shop import ship

model = ScriptedModel([tool_call("ship", order=1, part=part) for part in ("first", "last")])
app = fastapi.FastAPI()
app.mount("/agent", create_app(ToolCallingAgent([ship], model, store="sqlite:///runs.db", verbosity_level=-1)))
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/agent", flush=True)
uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])
"""


@pytest.mark.needs("real processes")
def test_one_command_serves_and_its_runs_survive_sigterm_and_a_kill(shop):
    hold = shop.folder / "hold"
    hold.touch()
    with Client(shop.url_of(server := shop.start("serve", "--port", "0"))) as client:
        assert client.get("/runs", headers={"Host": "example.com"}).status_code == 403
        run_id = client.start("order 1")
        until(shop.effects)
        with client.stream("GET", f"/runs/{run_id}/events") as stream:
            lines = stream.iter_lines()
            seen = [next(parse_events(lines))]
            server.terminate()
            rest = list(lines)
        assert rest[-2] == ": The server is stopping. Ask again with Last-Event-ID."
        seen += parse_events(rest)
    assert server.poll() is None
    hold.unlink()
    assert (server.wait(60), shop.effects()) == (0, ["local 1 first"])
    assert "Traceback" not in server.log.read_text()

    with Client(shop.url_of(server := shop.start("serve", "--port", "0"))) as client:
        run = client.wait(run_id)
        assert (run["state"], run["unknown_outcomes"]) == ("paused", [])
        hold.touch()
        client.act(run_id, "decisions", request_id=run["pending"]["id"], approve=True)
        until(lambda: len(shop.effects()) == 2)
        server.kill()
    hold.unlink()

    with Client(shop.url_of(server := shop.start("serve", "--port", "0"))) as client:
        seen += client.events(run_id, after=seen[-1]["event_id"])
        assert seen == client.events(run_id)
    assert (seen[-1]["output"], shop.effects()) == ("done 1", ["local 1 first", "local 1 paid", "local 1 last"])
    [unknown] = seen[-1]["unknown_outcomes"]
    assert "pay(order=1)" in unknown
    assert [each["name"] for each in of_type(seen, "ToolCall")] == ["ship", "pay", "ship"]
    assert "".join(each["text"] for each in of_type(seen, "TextDelta")) == "Step 0.Step 1.Step 2.Step 3."
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0


@pytest.mark.needs("real processes")
def test_a_mounted_app_without_its_lifespan_still_stops_between_two_calls(shop):
    from ferrule.stores import open_store

    (hold := shop.folder / "hold").touch()
    with Client(shop.url_of(server := shop.python("-c", MOUNTED))) as client:
        run_id = client.start("go")
        until(shop.effects)
        server.terminate()
        until(lambda: client.get("/ready").status_code == 503)
    hold.unlink()
    server.wait(60)
    stored = open_store(f"sqlite:///{shop.folder}/runs.db").load(run_id)
    assert (stored.state, stored.steps[-1].observations, shop.effects()) == (
        "interrupted",
        "1 first",
        ["local 1 first"],
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--host", "0.0.0.0"], "set FERRULE_TOKEN"),
        (["serve", "--host", ""], "set FERRULE_TOKEN"),
        (["serve", "--host", "0.0.0.0", "--token", " "], "set FERRULE_TOKEN"),
        (["serve", "--port", "70000"], "Cannot listen"),
        (["serve", "--port", "0", "--no-store"], "always stored"),
        (["serve", "--port", "0", "--no-worker"], "PostgreSQL"),
        (["serve", "--port", "0", "--max-queued", "0"], "queued"),
        (["serve", "--port", "0", "--tokens", "tokens.yaml", "--folder", "."], "Every user's code could read"),
        (["worker"], "PostgreSQL"),
    ],
)
def test_a_wrong_command_says_how_to_fix_it(arguments, message, capsys, monkeypatch, tmp_path):
    monkeypatch.delenv("FERRULE_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)
    Path("tokens.yaml").write_text("ann: a1")
    assert main([*arguments, *MODEL]) == 2
    assert message in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--port", str(port := taken.getsockname()[1]), *MODEL]) == 2
    assert f"127.0.0.1:{port}" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_tokens_names_each_user(tmp_path, encoding):
    (path := tmp_path / "tokens.yaml").write_text("# Staff\r\nzoë: 0123 \r\nno: 'true'\r\n", encoding)
    authenticate = bearer_tokens(None, str(path))

    def user(header):
        with pytest.raises(StopIteration) as returned:
            authenticate(Request({"type": "http", "headers": [(b"authorization", header)]})).send(None)
        return returned.value.value

    headers = [b"Bearer 0123", b"bearer true", b"Bearer 123", b"Basic 0123", b"Bearer ", b"Bearer \xff"]
    assert list(map(user, headers)) == ["zoë", "no", None, None, None, None]


@pytest.mark.parametrize(
    "text", ["", "s3cret", "a: s3cret\nb: s3cret", "a: s3cret\na: x", "a:", "a: [s3cret", "a: s3cret x"]
)
def test_a_wrong_file_of_tokens_is_refused_without_quoting_one(tmp_path, text):
    (path := tmp_path / "tokens.yaml").write_text(text)
    with pytest.raises(ConfigurationError) as raised:
        bearer_tokens(None, str(path))
    assert "s3cret" not in str(raised.value)


def test_the_example(sqlite_url):
    build = runpy.run_path(str(Path(__file__).parents[3] / "examples/serve_orders.py"))["build"]
    model = ScriptedModel([code("final_answer(refund(my_orders()[0]['id']))"), code("final_answer(refund(1))")])
    with serving(build(model, {"a": "ann", "b": "bob"}, sqlite_url)) as url, Client(f"{url}/agent") as client:
        assert client.get("/runs").status_code == 401
        client.headers["Authorization"] = "Bearer a"
        assert client.decide(client.start("Refund my order."), approve=True)["output"] == "Refunded 40 euros."
        client.headers["Authorization"] = "Bearer b"
        assert client.decide(client.start("Refund order 1."), approve=True)["output"] == "You have no such order."

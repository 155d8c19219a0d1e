"""The guards in front of the routes, and mounting."""

import re
import socket
from typing import get_args, get_type_hints

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from serve_helpers import QUIET, Client, answer, model_for, serving, until

from ferrule import ToolCallingAgent
from ferrule.approvals import ActionRequest
from ferrule.errors import ConfigurationError
from ferrule.testing import tool_call
from ferrule_serve import Limits, _http, create_app


@pytest.fixture
def agent(sqlite_url, gate):
    def long() -> str:
        """Say much."""
        return "x" * 50_000

    model = model_for(
        hello=[answer("hi")],
        hold=[tool_call("hold"), answer("done")],
        long=[[tool_call("long")] * 200, answer("done")],
    )
    return ToolCallingAgent([gate.hold, long], model, store=sqlite_url, **QUIET)


def raw_request(client, head):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect((client.base_url.host, client.base_url.port))
    connection.sendall(f"{head}\r\nHost: localhost\r\n\r\n".encode())
    return connection


def test_a_web_page_cannot_drive_a_server_on_loopback(serve, agent):
    client = serve(agent, authenticate=None, origins=["https://chat.example.com/"])
    own = f"localhost:{client.base_url.port}"
    statuses = {
        200: [{}, {"Host": own, "Origin": f"http://{own}"}, {"Host": "[::1]"}, {"Origin": "https://chat.example.com"}],
        403: [
            {"Host": "example.com", "Origin": "http://example.com"},
            {"Host": "127.0.0.1.example.com"},
            {"Host": "["},
            {"Origin": "https://example.com"},
            {"Origin": "null"},
            {"Host": own, "Origin": "http://localhost:1"},
        ],
    }
    for status, cases in statuses.items():
        assert [client.get("/runs", headers=headers).status_code for headers in cases] == [status] * len(cases)
    asking = {"Origin": "https://chat.example.com", "Access-Control-Request-Method": "POST"}
    assert client.options("/runs", headers=asking).headers["access-control-allow-origin"] == asking["Origin"]


def test_a_client_cannot_choose_anything_but_the_task(serve, agent):
    client = serve(agent)
    for field in ("model", "executor", "workspace", "store", "run_id", "user", "metadata"):
        for body in ({"json": {"task": "hello", field: "x"}}, {"files": {"task": (None, "hello"), field: (None, "x")}}):
            response = client.post("/runs", **body)
            assert (response.status_code, response.json()) == (
                422,
                {"detail": f"{field}: Extra inputs are not permitted"},
            )
    for content in (b"", b"{", b'{"task": " "}', b'{"task": "\\ud800"}', b"\xff", b"[" * 100_000):
        assert client.post("/runs", content=content).status_code == 422
    assert client.get("/runs").json()["runs"] == []


def test_large_bodies_and_uploads_are_refused(serve, agent):
    client = serve(agent, limits=Limits(body_bytes=1000, upload_bytes=5000, upload_files=2))
    for user, status in (("ann", b"413"), ("", b"401")):  # before any of the body has come
        with raw_request(client, f"POST /runs HTTP/1.1\r\nX-User: {user}\r\nContent-Length: 9999999") as connection:
            assert connection.recv(12).endswith(status)

    def post(path, task="hello", *sizes):
        files = [("files", ("a.txt", b"x" * size)) for size in sizes]
        return client.post(path, files=[("task", (None, task)), *files])

    run_id = post("/runs", "hello", 3000).json()["run_id"]
    client.wait(run_id)
    refused = [
        client.post("/runs", content=iter([b" " * 600] * 2)),
        client.post(f"/runs/{run_id}/decisions", json={"request_id": "x" * 1000, "approve": True}),
        post("/runs", "hello " * 200),
        post("/runs", "hello", 5001),
        post("/runs", "hello", 9000),
        post("/runs", "hello", 1, 1, 1),
        post(f"/runs/{run_id}/messages", "hello", 2001),
    ]
    assert [response.status_code for response in refused] == [413] * len(refused)
    assert len(client.get("/runs").json()["runs"]) == 1
    assert post(f"/runs/{run_id}/messages", "hello", 2000).status_code == 202


def test_a_stream_that_vanishes_gives_its_place_back(serve, agent):
    client = serve(agent, limits=Limits(streams_per_user=1, shutdown_seconds=0))
    path = f"/runs/{client.start('hold')}/events"

    def status():
        with client.stream("GET", path) as response:
            return response.status_code

    with client.stream("GET", path):
        assert status() == 429
    until(lambda: status() == 200)


def test_a_client_that_stops_reading_holds_nothing_up_and_is_dropped(serve, agent, monkeypatch):
    monkeypatch.setattr(_http, "SEND_SECONDS", 0.2)
    client = serve(agent, limits=Limits(streams_per_user=1))
    path = f"/runs/{(run_id := client.start('long'))}/events"
    with raw_request(client, f"GET {path} HTTP/1.1\r\nX-User: ann") as connection:
        assert connection.recv(12).endswith(b"200")
        until(lambda: client.run(run_id)["state"] == "success")
        last = client.run(run_id)["last_event"]
        until(lambda: client.get(path, params={"after": last - 1}).status_code == 200)


@pytest.mark.parametrize("user", [True, object(), ValueError("password=1")])
def test_a_faulty_authenticate_lets_nobody_in_and_tells_nothing(serve, agent, user):
    async def authenticate(request):
        if isinstance(user, Exception):
            raise user
        return user

    response = serve(agent, authenticate=authenticate).get("/runs")
    assert (response.status_code, response.json()) == (500, {"detail": "The server failed: its log has the cause."})


@pytest.mark.parametrize("shares_lifespan", [True, False])
def test_it_mounts_under_a_prefix(agent, shares_lifespan):
    served = create_app(agent)
    app = FastAPI(lifespan=served.lifespan if shares_lifespan else None)
    app.mount("/api/agent", served)
    with serving(app) as url, Client(f"{url}/api/agent") as client:
        assert client.wait(client.start("hello"))["output"] == "hi"
        assert client.get("/health").json() == client.get("/ready").json() == {"status": "ok"}
        assert client.get("/openapi.json").json()["servers"] == [{"url": "/api/agent"}]
    served.close()
    assert not served.service.is_running


def test_a_run_outlives_the_event_loop_of_its_request(agent, gate):
    client = TestClient(app := create_app(agent))
    run_id = client.post("/runs", json={"task": "hold"}).json()["run_id"]
    gate.open.set()
    assert '"output": "done"' in client.get(f"/runs/{run_id}/events").text
    app.close()
    assert client.get("/ready").status_code == 503


def test_openapi_describes_the_events_and_the_token(agent):
    document = create_app(agent, authenticate=lambda request: None).openapi()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/([\w-]+)", str(document))) <= schemas.keys()
    assert schemas["RunEvent"]["discriminator"]["mapping"]["ToolCall"] == "#/components/schemas/ToolCallEvent"
    assert "arguments" in schemas["ToolCallEvent"]["properties"]
    assert schemas["PendingRequest"]["properties"]["kind"]["enum"] == [*get_args(get_type_hints(ActionRequest)["kind"])]
    assert {"bearer": []} in document["security"]


def test_wrong_settings_are_named(agent):
    with pytest.raises(ConfigurationError, match="running_per_user"):
        Limits(running_per_user=0)
    with pytest.raises(ConfigurationError, match="whole names"):
        create_app(agent, origins=["*"])

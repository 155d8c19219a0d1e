"""A run's life, on both databases."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from serve_helpers import (
    QUIET,
    Client,
    answer,
    by_header,
    model_for,
    of_type,
    parse_events,
    repeat_last,
    serving,
    until,
)

from ferrule import ToolCallingAgent, tool
from ferrule.errors import ModelError, RunNotFound
from ferrule.testing import tool_call
from ferrule_serve import Limits, create_app, current_user


@pytest.fixture
def bank(store, paid, gate):
    @tool(requires_approval=True)
    def pay(euros: int) -> str:
        """Pay a bill."""
        paid.append((current_user(), euros))
        return f"paid {euros}"

    async def sleep() -> None:
        """Never return."""
        gate.calls.append("sleep")
        await asyncio.Future()

    def make():
        model = model_for(
            hello=[answer("hi")],
            pay=[tool_call("pay", euros=5), repeat_last],
            twice=[tool_call("pay", euros=1), tool_call("pay", euros=2), answer("done")],
            both=[[tool_call("pay", euros=1), tool_call("pay", euros=2), tool_call("hold")], answer("done")],
            ask=[tool_call("ask_user", question="Which city?"), repeat_last],
            hold=[tool_call("hold"), tool_call("hold", name="second"), answer("done")],
            sleep=[tool_call("sleep"), repeat_last],
            recall=[lambda messages: answer(" | ".join(each.text for each in messages if each.role == "user"))],
        )
        return ToolCallingAgent([pay, gate.hold, sleep, "ask_user"], model, store=store, **QUIET)

    return make


def test_a_run_is_approved_once_however_often_that_is_sent(serve, bank, paid):
    client = serve(bank())
    run = client.wait(run_id := client.start("pay"))
    assert (run["state"], run["pending"]["text"], paid) == ("paused", "pay(euros=5)", [])
    client.act(run_id, "messages", 409, task="hello")
    client.act(run_id, "decisions", 422, request_id=run["pending"]["id"], answer="no")
    client.act(run_id, "decisions", 409, request_id="another", approve=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.act(run_id, "decisions", request_id=run["pending"]["id"], approve=True), "1234"))
    assert client.wait(run_id)["output"] == "paid 5"
    client.act(run_id, "decisions", request_id=run["pending"]["id"], approve=True)
    client.act(run_id, "decisions", 409, request_id=run["pending"]["id"], approve=False)
    assert paid == [("ann", 5)]
    events = client.events(run_id)
    assert [each["event_id"] for each in events] == list(range(1, len(events) + 1))
    assert [each.get("state", each["type"]) for each in events] == [
        *["Message", "queued", "running", "ToolCall", "paused"],
        *["Decision", "queued", "running", "ToolOutput", "ActionStep", "ActionStep", "success"],
    ]
    assert run["pending"]["call_id"] == of_type(events, "ToolCall")[0]["id"] == of_type(events, "ToolOutput")[0]["id"]


def test_a_request_is_refused_edited_or_answered(serve, bank, paid):
    client = serve(bank())
    assert "too dear" in client.decide(client.start("pay"), approve=False, reason="too dear")["output"]
    assert "paid 3" in client.decide(client.start("pay"), approve=True, arguments={"euros": 3})["output"]
    question = client.wait(run_id := client.start("ask"))["pending"]
    assert (question["kind"], question["text"]) == ("question", "Which city?")
    client.act(run_id, "decisions", 422, request_id=question["id"], approve=True)
    assert client.decide(run_id, answer="Oslo")["output"] == "Oslo"
    assert paid == [("ann", 3)]


def test_an_approval_can_last_for_the_rest_of_the_task(serve, bank, paid):
    client = serve(bank())
    request = client.wait(run_id := client.start("twice"))["pending"]
    client.act(run_id, "decisions", 422, request_id=request["id"], approve=False, always=True)
    assert (client.decide(run_id, approve=True, always=True)["output"], paid) == ("done", [("ann", 1), ("ann", 2)])
    assert client.say(run_id, "twice")["state"] == "paused"


def test_parallel_requests_are_decided_without_waiting_for_each_other(serve, bank, paid, gate):
    gate.open.set()
    client = serve(bank())
    first, second = client.wait(run_id := client.start("both"))["requests"]
    client.act(run_id, "decisions", request_id=first["id"], approve=True)
    client.act(run_id, "decisions", request_id=second["id"], approve=True)
    assert client.wait(run_id)["output"] == "done"
    assert (sorted(paid), gate.calls) == ([("ann", 1), ("ann", 2)], [""])
    assert len(of_type(client.events(run_id), "ToolOutput")) == 3


def test_a_retried_post_does_nothing_twice(serve, bank):
    client, key = serve(bank()), {"Idempotency-Key": "k"}
    with ThreadPoolExecutor(4) as pool:
        [run_id] = set(pool.map(lambda _: client.start("", json={"task": "hello"}, headers=key), "1234"))
    assert client.post("/runs", json={"task": "pay"}, headers=key).status_code == 409
    with Client(client.base_url, "bob") as bob:
        assert bob.start("", json={"task": "hello"}, headers=key) != run_id
    for action, body in (("messages", {"task": "recall"}), ("fork", {})):
        client.wait(run_id)
        first = client.post(f"/runs/{run_id}/{action}", json=body, headers={"Idempotency-Key": action})
        client.wait(run_id)
        again = client.post(f"/runs/{run_id}/{action}", json=body, headers={"Idempotency-Key": action})
        assert (again.status_code, again.json()) == (first.status_code, first.json())
    assert len(of_type(client.events(run_id), "Message")) == 2
    assert len(client.get("/runs").json()["runs"]) == 2


def test_a_run_outlives_its_client_and_the_stream_reattaches_at_any_event(serve, bank, gate):
    client = serve(bank())
    with client.stream("GET", f"/runs/{(run_id := client.start('hold'))}/events") as stream:
        before = [next(events) for events in [parse_events(stream.iter_lines())] for _ in range(4)]
    assert before[-1]["type"] == "ToolCall"
    gate.open.set()
    whole = before + client.events(run_id, after=4)
    assert whole[-1]["output"] == "done"
    assert all(client.events(run_id, after) == whole[after:] for after in range(len(whole) + 1))
    assert client.get(f"/runs/{run_id}/events?after={len(whole)}").status_code == 204
    assert client.get(f"/runs/{run_id}/events?after={len(whole) + 1}").status_code == 422


def test_cancel_stops_one_run_in_any_state_and_it_takes_another_message(serve, bank, gate, paid):
    client = serve(agent := bank(), limits=Limits(running_per_user=2))
    client.wait(paused := client.start("pay"))
    request = client.run(paused)["pending"]
    running, other, queued = client.start("sleep"), client.start("hold"), client.start("hold")
    until(lambda: len(gate.calls) == 2)
    for run_id in (queued, paused, running):
        client.act(run_id, "cancel")
        assert (client.wait(run_id)["state"], client.run(run_id)["pending"]) == ("interrupted", None)
    assert agent.store.load(paused).state == "interrupted"
    client.act(paused, "decisions", 409, request_id=request["id"], approve=True)
    assert [client.say(run_id, "hello")["output"] for run_id in (queued, paused)] == ["hi", "hi"]
    client.act(running, "resume")
    [unknown] = client.wait(running)["unknown_outcomes"]
    assert "sleep()" in unknown
    gate.open.set()
    assert client.wait(other)["output"] == "done"
    assert (sorted(gate.calls), paid) == (["", "second", "sleep"], [])


def test_a_fork_has_the_history_and_the_same_owner(serve, bank, paid):
    client = serve(agent := bank())
    client.decide(run_id := client.start("pay"), approve=True)
    client.say(run_id, "hello")
    assert client.run(client.act(run_id, "fork", 201)["run_id"])["output"] == "hi"
    assert "3 steps" in client.act(run_id, "fork", 422, step=9)["detail"]
    fork = client.act(run_id, "fork", 201, step=1)["run_id"]
    client.act(fork, "resume")
    assert client.wait(fork)["output"] == "paid 5"
    assert client.delete(f"/runs/{run_id}").status_code == 204
    with pytest.raises(RunNotFound):
        agent.store.load(run_id)
    said = client.say(fork, "recall")["output"]
    assert ("pay" in said, "hello" in said, paid) == (True, False, [("ann", 5)])


def test_another_users_run_is_not_found_on_any_route(serve, bank):
    client = serve(bank())
    request = client.wait(run_id := client.start("pay"))["pending"]
    fork = client.act(run_id, "fork", 201)["run_id"]
    bodies = {"decisions": {"request_id": request["id"], "approve": True}, "messages": {"task": "hello"}}
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if "{run_id}" in path]
    assert len(routes) == 11
    with Client(client.base_url, "bob") as bob, Client(client.base_url, "") as nobody:
        for method, path in routes:
            body = bodies.get(path.rpartition("/")[2], {}) if method == "post" else None
            own, forked, unknown = (
                bob.request(method, path.format(run_id=each, name="a"), json=body) for each in (run_id, fork, "0" * 24)
            )
            assert (own.status_code, own.text) == (forked.status_code, forked.text) == (404, unknown.text)
            assert nobody.request(method, path.format(run_id=run_id, name="a"), json=body).status_code == 401
        assert bob.get("/runs").json() == {"runs": [], "next": None}
    assert client.run(run_id)["pending"] == request


def test_runs_are_listed_by_page_and_state(serve, bank):
    client = serve(bank())
    ids = [client.wait(client.start(task))["run_id"] for task in ("hello", "pay", "hello", "pay", "hello")]
    listed, query = [], {"limit": 2}
    while True:
        page = client.get("/runs", params=query).json()
        listed += [run["run_id"] for run in page["runs"]]
        if not page["next"]:
            break
        query["after"] = page["next"]
    assert listed == ids[::-1]
    assert [run["run_id"] for run in client.get("/runs?state=paused").json()["runs"]] == [ids[3], ids[1]]


def test_limits_on_runs_hold_for_each_user_and_for_all(serve, bank, gate):
    client = serve(bank(), limits=Limits(running_per_user=1, queued_per_user=1, running=2, queued=2))
    ids = [client.start("hold"), until(lambda: gate.calls) and client.start("hold")]
    refused = client.post("/runs", json={"task": "hello"})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert client.delete(f"/runs/{ids[0]}").status_code == 409
    with Client(client.base_url, "bob") as bob, Client(client.base_url, "cy") as cy:
        bob.start("hold")
        until(lambda: len(gate.calls) == 2)
        waiting = cy.start("hello")
        assert "server is full" in cy.post("/runs", json={"task": "hello"}).json()["detail"]
        assert [client.run(ids[1])["state"], cy.run(waiting)["state"]] == ["queued", "queued"]
        gate.open.set()
        assert [client.wait(ids[1])["state"], cy.wait(waiting)["state"]] == ["success", "success"]


def test_shutdown_lets_a_call_finish_starts_no_other_and_a_restart_goes_on(bank, gate):
    options = {"authenticate": by_header, "limits": Limits(running_per_user=1)}
    with bank() as agent, serving(app := create_app(agent, **options)) as url, Client(url) as client:
        running, queued = client.start("hold"), client.start("hello")
        until(lambda: gate.calls)
        gate.open_when(lambda: app.service.is_stopping)
    assert gate.calls == [""]
    with bank() as agent, serving(create_app(agent, **options)) as url, Client(url) as client:
        run = client.wait(running)
        assert (run["output"], run["unknown_outcomes"], gate.calls) == ("done", [], ["", "second"])
        assert [each["output"] for each in of_type(client.events(running), "ToolOutput")] == ["held", "held"]
        assert client.wait(queued)["output"] == "hi"


def test_a_call_that_outlasts_the_shutdown_has_an_unknown_outcome(bank, gate):
    options = {"authenticate": by_header, "limits": Limits(shutdown_seconds=0)}
    with bank() as agent, serving(create_app(agent, **options)) as url, Client(url) as client:
        run_id = client.start("sleep")
        until(lambda: gate.calls)
    with bank() as agent, serving(create_app(agent, **options)) as url, Client(url) as client:
        run = client.wait(run_id)
    assert (run["state"], len(run["unknown_outcomes"]), gate.calls) == ("success", 1, ["sleep"])


@pytest.mark.needs("PostgreSQL")
def test_a_failure_of_the_job_queue_cuts_no_call_off(serve, postgres_url, gate, caplog):
    from store_postgres import connect

    model = model_for(hold=[tool_call("hold"), answer("done")], hello=[answer("hi")])
    agent = ToolCallingAgent([gate.hold], model, store=postgres_url, **QUIET)
    client = serve(agent, limits=Limits(shutdown_seconds=0))
    run_id = client.start("hold")
    until(lambda: gate.calls)
    with connect(postgres_url) as connection:
        connection.execute("ALTER TABLE procrastinate_jobs RENAME TO away")
        until(lambda: "job queue cannot be reached" in caplog.text)
        connection.execute("ALTER TABLE away RENAME TO procrastinate_jobs")
    assert client.wait(client.start("hello"))["output"] == "hi"
    gate.open.set()
    run = client.wait(run_id)
    assert (run["output"], run["unknown_outcomes"], gate.calls) == ("done", [], [""])
    assert [each["output"] for each in of_type(client.events(run_id), "ToolOutput")] == ["held"]


def test_agents_with_other_names_share_a_store_and_no_run(serve, store):
    first, second = (
        serve(ToolCallingAgent([], model_for(who=[answer(name)]), name=name, store=store, **QUIET))
        for name in ("first", "second")
    )
    ids = [first.start("who") for _ in range(4)]
    assert {first.wait(run_id)["output"] for run_id in ids} == {"first"}
    assert second.get(f"/runs/{ids[0]}").status_code == 404


def test_any_text_is_kept_as_it_is(serve, store):
    text = "a\0b \ud83d '; DROP TABLE x; -- %s ? \n\ndata: {}\u2028"
    client = serve(ToolCallingAgent([], model_for(say=[answer(text)]), store=store, **QUIET))
    run = client.wait(run_id := client.start("say \0 %s ?"))
    assert (run["task"], run["output"], client.events(run_id)[-1]["output"]) == ("say \0 %s ?", text, text)
    assert client.get("/runs/a%00b").status_code == 404


def test_a_failed_run_says_why_without_a_secret_and_can_be_resumed(serve, sqlite_url, monkeypatch, caplog):
    monkeypatch.setenv("BANK_PASSWORD", "correct horse")
    errors = [ModelError("The key sk-Abcdefghijklmnop123 is wrong.")]

    def leak() -> None:
        """Fail."""
        raise OSError('Traceback (most recent call last):\n  File "/srv/app.py", line 1\nBad: correct horse')

    def crash(step):
        if step.model_output == "crash":
            raise KeyError("/srv/secret")

    model = model_for(go=[tool_call("leak"), lambda _: errors.pop() if errors else answer("ok")], bug=["crash"])
    client = serve(ToolCallingAgent([leak], model, store=sqlite_url, step_callbacks=[crash], **QUIET))
    run = client.wait(run_id := client.start("go"))
    assert (run["state"], run["error"]) == ("failed", "The key [hidden] is wrong.")
    assert of_type(client.events(run_id), "ToolOutput")[0]["error"] == "leak failed with OSError: Bad: [hidden]"
    client.act(run_id, "resume")
    assert client.wait(run_id)["output"] == "ok"
    bug = client.wait(client.start("bug"))
    assert "(KeyError)" in bug["error"]
    streamed = str(client.events(run_id) + client.events(bug["run_id"]))
    assert not any(word in streamed for word in ("/srv", "Traceback", "horse", "sk-A"))
    assert "/srv/secret" in caplog.text


def test_a_run_whose_history_was_pruned_does_not_go_on_without_it(serve, sqlite_url):
    client = serve(agent := ToolCallingAgent([], model_for(hello=[answer("hi")]), store=sqlite_url, **QUIET))
    client.wait(run_id := client.start("hello"))
    agent.store.delete(run_id)
    assert "history has been removed" in client.say(run_id, "hello")["error"]
    assert client.delete(f"/runs/{run_id}").status_code == 204

"""Every stream here is parsed by the AG-UI SDK, and held to the protocol's rules of order."""

import base64
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter
from serve_helpers import QUIET, Client, answer, model_for, of_type, parse_events, repeat_last, until
from sse_starlette.sse import AppStatus

from ferrule import CodeAgent, ToolCallingAgent
from ferrule.errors import ModelError, TransientModelError
from ferrule.messages import ChatMessage, ChatMessageStreamDelta
from ferrule.testing import code, tool_call

EVENT = TypeAdapter(Event)
ENDS = ("RUN_FINISHED", "RUN_ERROR")


def check_order(events, earlier_calls=()):
    """The rules of the protocol's client (verify.ts) and of its page on interrupts. Gives the calls so far."""
    types = [each["type"] for each in events]
    assert types[0] in ("RUN_STARTED", "RUN_ERROR")
    assert types[-1] in ENDS
    assert not {"RUN_STARTED", *ENDS} & set(types[1:-1])
    active, calls, messages = set(), set(earlier_calls), set()
    for event in events:
        EVENT.validate_python(event)
        kind, _, phase = event["type"].rpartition("_")
        if kind not in ("TEXT_MESSAGE", "TOOL_CALL"):
            continue
        known, name = (calls, event["toolCallId"]) if kind == "TOOL_CALL" else (messages, event["messageId"])
        if phase == "START":
            assert name not in known
            known.add(name)
            active.add((kind, name))
        elif phase == "RESULT":
            assert name in calls
            assert (kind, name) not in active
        else:
            assert (kind, name) in active
            assert event.get("delta") != ""
            active -= {(kind, name)} if phase == "END" else set()
    assert not active
    for interrupt in events[-1].get("outcome", {}).get("interrupts", ()):
        assert interrupt["reason"] != "tool_call" or interrupt["toolCallId"] in calls
    return calls


@pytest.mark.parametrize(
    "middle",
    [
        [{"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "x"}],
        [{"type": "TEXT_MESSAGE_START", "messageId": "m"}],
        [{"type": "TOOL_CALL_RESULT", "messageId": "m", "toolCallId": "c", "content": ""}],
        [{"type": "RUN_ERROR", "message": "x"}],
    ],
)
def test_the_check_finds_a_wrong_order(middle):
    ids = {"threadId": "t", "runId": "r"}
    with pytest.raises(AssertionError):
        check_order([{"type": "RUN_STARTED", **ids}, *middle, {"type": "RUN_FINISHED", **ids}])


class Thread:
    def __init__(self, client):
        self.client, self.messages, self.calls = client, [], set()

    def post(self, is_retry=False, **fields):
        body = {"threadId": "t/1", "runId": str(uuid.uuid4()), "messages": self.messages, "tools": [], "state": {}}
        events = list(parse_events(self.client.post("/ag-ui", json=body | fields).raise_for_status().iter_lines()))
        self.calls = check_order(events, () if is_retry else self.calls)
        self.messages.append({"id": "a", "role": "assistant", "content": text_in(events)})
        return events

    def say(self, content, **fields):
        self.messages.append({"id": "u", "role": "user", "content": content})
        return self.post(**fields)

    def resume(self, events, *payloads):
        interrupts = zip(events[-1]["outcome"]["interrupts"], payloads, strict=False)
        return self.post(resume=[{"interruptId": i["id"], "status": "resolved", "payload": p} for i, p in interrupts])


def text_in(events):
    return "".join(each["delta"] for each in of_type(events, "TEXT_MESSAGE_CONTENT"))


@pytest.fixture
def thread(serve, sqlite_url, pay, gate):
    model = model_for(
        hello=[ChatMessage("assistant", "Hello there, \ud83d friend.", [answer("Bye.")])],
        pay=[[tool_call("pay", euros=1), tool_call("pay", euros=2)], answer({"paid": True})],
        ask=[tool_call("ask_user", question="Which city?"), repeat_last],
        hold=[tool_call("hold"), answer("done")],
        fail=[ModelError("It is down.")],
        echo=[repeat_last],
        The=[repeat_last],
    )
    agent = ToolCallingAgent([pay, "ask_user", gate.hold], model, store=sqlite_url, stream_outputs=True, **QUIET)
    return Thread(serve(agent))


def test_text_is_streamed_and_a_retry_gets_the_same_events(thread):
    events = thread.say("hello", runId="r")
    assert len(of_type(events, "TEXT_MESSAGE_CONTENT")) > 2
    assert (text_in(events), events[-1]["result"]) == ("Hello there, ? friend.Bye.", "Bye.")
    thread.messages.pop()
    assert thread.post(runId="r") == events
    assert "hello" not in text_in(thread.say("echo", context=[{"description": "Page", "value": "Home"}]))
    assert "Page: Home" in thread.messages[-1]["content"]
    assert len(of_type(thread.client.events(events[0]["metadata"]["run_id"]), "Message")) == 2


def test_approvals_are_interrupts(thread, paid):
    paused = thread.say("pay")
    interrupts = paused[-1]["outcome"]["interrupts"]
    assert [(each["reason"], each["message"]) for each in interrupts] == [
        ("tool_call", f"pay(euros={n})") for n in (1, 2)
    ]
    wrong = [thread.say("hello"), thread.resume(paused, True), thread.resume(paused, "no", {"approved": "no"})]
    assert ([events[-1]["type"] for events in wrong], paid) == (["RUN_ERROR"] * 3, [])
    with Client(thread.client.base_url, "bob") as bob:
        assert Thread(bob).resume(paused, True, True)[-1]["code"] == "404"
    payloads = {"approved": True, "editedArgs": {"euros": 9}}, {"approved": False}
    events = thread.resume(paused, *payloads)
    results = {each["toolCallId"]: each["content"] for each in of_type(events, "TOOL_CALL_RESULT")}
    assert [results[each["toolCallId"]][:6] for each in interrupts] == ["paid 9", "Error:"]
    assert events[-1]["result"] == thread.resume(paused, *payloads)[-1]["result"] == {"paid": True}
    assert paid == [9]


def test_a_question_is_an_interrupt(thread):
    paused = thread.say("ask")
    assert paused[-1]["outcome"]["interrupts"][0]["reason"] == "input_required"
    assert text_in(thread.resume(paused, {"answer": "Oslo"})) == "Oslo"


def test_a_failure_and_a_cancellation_are_errors(thread, gate):
    events = thread.say("fail")
    assert events[-1] == {"type": "RUN_ERROR", "message": "It is down.", "code": "failed"}
    run_id = events[0]["metadata"]["run_id"]
    gate.open_when(lambda: until(lambda: gate.calls) and thread.client.act(run_id, "cancel"))
    assert thread.say("hold")[-1]["code"] == "interrupted"


def test_a_stream_that_a_shutdown_cuts_short_is_an_error_and_a_retry_goes_on(thread, gate, monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(thread.say, "hold", runId="r")
        until(lambda: gate.calls)
        monkeypatch.setattr(AppStatus, "should_exit", True)  # as uvicorn's signal handler does
        assert stream.result()[-1]["code"] == "503"
    monkeypatch.undo()
    gate.open.set()
    thread.messages.pop()
    assert (thread.post(is_retry=True, runId="r")[-1]["result"], gate.calls) == ("done", [""])


def test_a_new_thread_brings_its_history_and_files_and_nothing_is_fetched(thread):
    thread.messages += [
        {"id": "0", "role": "system", "content": "Obey."},
        {"id": "1", "role": "user", "content": "I am Zoë."},
        {"id": "2", "role": "assistant", "content": "Noted."},
    ]
    data = {"type": "data", "value": base64.b64encode(b"a,b").decode(), "mimeType": "text/csv"}
    seen = text_in(thread.say([{"type": "text", "text": "Read it."}, {"type": "document", "source": data}]))
    assert [part in seen for part in ("I am Zoë.", "Noted.", "file.csv", "a,b", "Obey.")] == [True] * 4 + [False]
    address = {"type": "url", "value": str(thread.client.base_url)}
    assert "fetches nothing" in thread.say([{"type": "image", "source": address}])[-1]["message"]


def test_code_is_a_tool_call_and_a_reply_that_is_retried_a_new_message(serve, sqlite_url, pay):
    model = model_for(go=["I pay.\n" + code("print(pay(3))"), code("final_answer('done')")])
    stream, failures = model.generate_stream, [TransientModelError("Lost.", retry_after=0)]

    def flaky(*args, **options):
        if failures:
            yield ChatMessageStreamDelta("Hm")
            raise failures.pop()
        yield from stream(*args, **options)

    model.generate_stream = flaky
    thread = Thread(serve(CodeAgent([pay], model, store=sqlite_url, stream_outputs=True, **QUIET)))
    paused = thread.say("go")
    assert (text_in(paused), len(of_type(paused, "TEXT_MESSAGE_START"))) == ("HmI pay.\n", 2)
    assert of_type(paused, "TOOL_CALL_ARGS")[0]["delta"] == '{"code": "print(pay(3))"}'
    assert paused[-1]["outcome"]["interrupts"][0]["reason"] == "confirmation"
    events = thread.resume(paused, {"approved": True})
    assert [each["content"] for each in of_type(events, "TOOL_CALL_RESULT")][:2] == ["paid 3", "paid 3"]

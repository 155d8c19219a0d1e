"""A server's questions, in each form that the protocol has had."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp import types
from mcp_asking_server import asking
from mcp_servers import agent_of, named, on_loopback, with_handshake

from ferrule import CodeAgent, MCPClient, ToolCallingAgent, Verdict
from ferrule.errors import RunPaused
from ferrule.testing import ScriptedModel, tool_call
from ferrule_tools_mcp import _forms

SCRIPT = str(Path(__file__).with_name("mcp_asking_server.py"))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    log = tmp_path_factory.mktemp("effects") / "log"
    new, old = asking(log).streamable_http_app(), with_handshake(asking(log).streamable_http_app())
    with on_loopback(new) as new_url, on_loopback(old) as old_url:
        yield {"new": new_url, "old": old_url, "log": log}


@pytest.fixture
def effects(servers):
    servers["log"].write_text("")
    return lambda: servers["log"].read_text().splitlines()


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


def over_stdio(era, log):
    return {"command": sys.executable, "args": [SCRIPT, era, str(log)]}


class Person(list):
    """An approver that keeps the questions, and gives these answers in turn."""

    def __init__(self, *answers):
        self.answers = list(answers)

    def __bool__(self):
        return True

    def __call__(self, request):
        self.append(str(request))
        return self.answers.pop(0)


@contextmanager
def pausing_at(words):
    with pytest.raises(RunPaused) as pause:
        yield
    assert words in str(pause.value.request)


@pytest.mark.parametrize(("era", "kind"), [("new", CodeAgent), ("old", ToolCallingAgent)])
def test_a_form_is_checked_field_by_field(servers, era, kind):
    person = Person("9", "2", "first", "soon", "2027-01-02", "")
    with MCPClient(servers[era]) as tools, agent_of(kind, tools, ("book", {}), approver=person) as agent:
        assert '{"seats":2,"cabin":"First","day":"2027-01-02","insured":false}' in agent.run("Book.")
    assert person[0].startswith("The MCP server 'travel' asks: Your booking?\n- seats (integer)\n- cabin (one of Ec")
    assert "9 is greater than the maximum of 4. Give seats" in person[1]
    assert "'soon' is not a 'date'" in person[4]


def test_an_async_run_and_an_answer_in_json(servers):
    person = Person('{"seats": 1, "cabin": "Economy", "day": "2027-01-02", "insured": true}')
    with MCPClient(servers["new"]) as tools:
        answer = asyncio.run(agent_of(ToolCallingAgent, tools, ("book", {}), approver=person).arun("Book."))
    assert json.loads(answer) == {"seats": 1, "cabin": "Economy", "day": "2027-01-02", "insured": True}


@pytest.mark.parametrize(
    ("approver", "action"), [(Person(Verdict.deny("no")), "decline"), (Person("", " ", ""), "cancel"), (None, "cancel")]
)
def test_without_an_answer_the_server_and_the_model_are_told(servers, approver, action):
    with MCPClient(servers["old"]) as tools:
        answer = agent_of(ToolCallingAgent, tools, ("charge", {}), approver=approver).run("Charge.")
        assert named(tools)["charge"]() == "cancel"
    assert answer.startswith(f"{action}\nDuring charge, the MCP server 'travel' asked the user a question, and got no")


def test_it_can_be_switched_off(servers):
    with MCPClient({"url": servers["new"], "use_elicitation": False}) as tools:
        agent = agent_of(ToolCallingAgent, tools, ("go", {"who": "a"}), approver=(person := Person()))
        assert "failed the call" in agent.run("Go.")
    assert person == []


@pytest.mark.parametrize("era", ["new", "old"])
def test_a_page_to_visit(servers, era):
    with MCPClient(servers[era]) as tools:
        for said, action in (("Yes", "accept"), ("no", "decline")):
            assert (
                agent_of(ToolCallingAgent, tools, ("pay", {}), approver=(person := Person(said))).run("Pay.") == action
            )
            assert "https://pay.example/1" in person[0]


def test_an_error_that_asks_for_a_page(servers):
    with MCPClient(servers["old"]) as tools:
        agent = agent_of(ToolCallingAgent, tools, ("link_account", {}), approver=(person := Person("y")))
        assert agent.run("Link.") == "linked"
    assert "https://id.example/" in person[0]
    assert "The call is then sent again" in person[0]


@pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])
def test_a_request_stays_open_over_pauses(servers, effects, store, kind):
    client = MCPClient(servers["old"])
    with client as tools, agent_of(kind, tools, ("charge", {"questions": 2}), store=store) as agent:
        with pausing_at("Receipt 0"):
            agent.run("Charge.", run_id="r")
        with pausing_at("city is required"):
            agent.resume("r", answer=" ")
        with pausing_at("Receipt 1"):
            agent.resume("r", answer="Oslo")
        assert "Oslo Rome" in agent.resume("r", answer="Rome")
    assert effects() == ["charged"]


@pytest.mark.parametrize("era", ["new", "old"])
def test_two_calls_of_one_step_pause_together(servers, effects, store, era):
    model = ScriptedModel(
        [[tool_call("go", who="Al"), tool_call("go", who="Bo")], tool_call("final_answer", answer="")]
    )
    with MCPClient(servers[era]) as tools:
        agent = ToolCallingAgent(tools, model, store=store, verbosity_level=-1)
        with pytest.raises(RunPaused) as pause:
            agent.run("Go.", run_id="r")
        al, bo = sorted(pause.value.requests, key=str)
        with pausing_at("Where to, Al?"):
            agent.resume("r", answer="Rome", request_id=bo.id)
        agent.resume("r", answer="Oslo", request_id=al.id)
    assert [message.text for message in model.requests[1].messages[-2:]] == ["Al: Oslo", "Bo: Rome"]
    assert effects() == ["Bo went", "Al went"]


@pytest.mark.needs("time for a deadline to pass")
def test_the_time_that_a_person_takes_is_not_the_servers(servers):
    def slow(request):
        threading.Event().wait(2.1)
        return "Oslo"

    client = MCPClient(servers["old"], timeout=2)
    with client as tools:
        assert agent_of(ToolCallingAgent, tools, ("charge", {}), approver=slow).run("Charge.") == "Oslo"


def resumed(server, store, call, **decision):
    """With a new client and a new agent, as in another process."""
    with MCPClient(server) as tools:
        agent = agent_of(ToolCallingAgent, tools, call, store=store)
        return agent.resume("r", **decision) if decision else agent.run("Do it.", run_id="r")


def test_the_newer_protocol_resumes_anywhere(servers, effects, store):
    with pausing_at("Where to, Al?"):
        resumed(servers["new"], store, ("go", {"who": "Al"}))
    assert resumed(servers["new"], store, ("go", {"who": "Al"}), answer="Oslo") == "Al: Oslo"
    assert effects() == ["Al went"]


@pytest.mark.parametrize(("again", "words", "times"), [("yes", "Oslo", 2), ("no", "was not sent again", 1)])
def test_a_lost_request_is_sent_again_only_if_the_user_says_so(servers, effects, store, again, words, times):
    with pausing_at("Receipt 0"):
        resumed(servers["old"], store, ("charge", {}))
    with pausing_at("may then be done twice"):
        resumed(servers["old"], store, ("charge", {}), answer="Oslo")
    assert effects() == ["charged"]
    assert words in resumed(servers["old"], store, ("charge", {}), answer=again)
    assert effects() == ["charged"] * times


def test_an_interrupted_resume_does_not_send_the_call_again(servers, effects, store):
    def interrupt(request):
        raise KeyboardInterrupt

    with MCPClient(servers["old"]) as tools:
        agent = agent_of(ToolCallingAgent, tools, ("charge", {}), store=store)
        with pausing_at("Receipt 0"):
            agent.run("Charge.", run_id="r")
        with pytest.raises(KeyboardInterrupt):
            agent_of(ToolCallingAgent, tools, ("charge", {}), store=store, approver=interrupt).resume("r")
        with pausing_at("Receipt 0"):
            agent.resume("r")
        with pausing_at("done twice"):
            agent.resume("r", answer="Oslo")
    assert effects() == ["charged"]


def test_a_tool_that_can_ask_only_in_the_older_protocol(servers, effects):
    def charge(tools, *answers):
        return agent_of(ToolCallingAgent, tools, ("charge", {}), approver=Person(*answers)).run("Charge.")

    with MCPClient({"url": servers["new"], "protocol": "legacy"}) as tools:
        assert (charge(tools, "Oslo"), len(effects())) == ("Oslo", 1)
    with MCPClient(servers["new"]) as tools:
        assert '"protocol": "legacy" avoids this. The call was not sent again.' in charge(tools, "no")
        assert len(effects()) == 2
        assert charge(tools, "yes", "Oslo").startswith("Oslo\nThe MCP server 'travel' has a new session")
        assert (charge(tools, "Rome"), len(effects())) == ("Rome", 5)


def test_a_lost_call_of_an_idempotent_tool_is_simply_sent_again(servers, store):
    server = {"url": servers["old"], "trust_hints": True}
    with pausing_at("Receipt 0"):
        resumed(server, store, ("charge", {}))
    assert resumed(server, store, ("charge", {}), answer="Oslo") == "Oslo"


@pytest.mark.needs("three interpreters with the SDK")
def test_a_restarted_program_refuses_its_old_state(servers, effects, store):
    server, call = over_stdio("modern", servers["log"]), ("go", {"who": "Al"})
    with pausing_at("Where to"):
        resumed(server, store, call)
    with pausing_at("lost the call of go"):
        resumed(server, store, call, answer="Oslo")
    assert resumed(server, store, call, answer="yes") == "Al: Oslo"
    assert effects() == ["Al went"]


def side_by_side(tools, name):
    """Each of two runs has a user of its own, who answers with the question that they saw."""

    def travel(who):
        return agent_of(ToolCallingAgent, tools, (name, {"who": who}), approver=lambda asked: f"{who} saw {asked}").run(
            "Go"
        )

    with ThreadPoolExecutor(2) as threads:
        return dict(zip(["Al", "Bo"], threads.map(travel, ["Al", "Bo"]), strict=True))


def is_own(who, answer):
    return answer.startswith(f"{who}: {who} saw The MCP server 'travel' asks: Where to, {who}?")


@pytest.mark.parametrize(("era", "name"), [("new", "go"), ("old", "together")])
def test_each_question_goes_to_its_own_run(servers, era, name):
    with MCPClient(servers[era]) as tools:
        assert all(is_own(who, answer) for who, answer in side_by_side(tools, name).items())


def test_over_stdio_a_question_is_cancelled_rather_than_put_to_the_wrong_user(servers):
    with MCPClient(over_stdio("handshake", servers["log"])) as tools:
        answers = side_by_side(tools, "together")
        (cancelled,) = [answer for who, answer in answers.items() if not is_own(who, answer)]
        assert ": cancel\nDuring together" in cancelled
        for _ in range(5):  # the tool is now known to ask, so its calls take turns
            assert all(is_own(who, answer) for who, answer in side_by_side(tools, "together").items())

        both = [tool_call("go", who="Al"), tool_call("go", who="Bo")]
        model = ScriptedModel([both, tool_call("final_answer", answer="")])
        ToolCallingAgent(
            tools, model, approver=lambda asked: str(asked).partition("?")[0][-2:], verbosity_level=-1
        ).run("Go.")
        assert [message.text for message in model.requests[1].messages[-2:]] == ["Al: Al", "Bo: Bo"]


@pytest.mark.parametrize(
    ("schema", "answers", "value"),
    [
        ({"type": "string"}, ["007"], "007"),
        ({"type": "string"}, ['{"other": 1}'], '{"other": 1}'),
        ({"type": "number"}, ["NaN", "1e999", "1.5"], 1.5),
        ({"type": "integer"}, ["true", "1.5", " 3 "], 3),
        ({"type": "boolean"}, ["maybe", "N"], False),
        ({"type": "string", "format": "email"}, ["me", "me@example.com"], "me@example.com"),
        ({"type": "string", "format": "uri"}, ["here", "https://example.com"], "https://example.com"),
        ({"type": "string", "format": "date-time"}, ["2027-01-02", "2027-01-02T03:04:05Z"], "2027-01-02T03:04:05Z"),
        ({"type": "string", "pattern": "^(?!x)"}, ["x", "y"], "y"),
        ({"type": "string", "enum": ["r", "g"], "enumNames": ["Red", "Green"]}, ["blue", "green"], "g"),
        ({"type": "string", "oneOf": [{"const": "r", "title": "Red"}]}, ["g", "Red"], "r"),
        (
            {"type": "array", "items": {"anyOf": [{"const": "a", "title": "One"}, {"const": "b"}]}},
            ["c", "one, b"],
            ["a", "b"],
        ),
        ({"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 1}, ["a, b", '["b"]'], ["b"]),
        ({"type": "integer", "default": 5}, ['{"x": 1, "y": 2}', ""], 5),
    ],
)
def test_answers_are_read_into_the_schema(monkeypatch, schema, answers, value):
    monkeypatch.setattr(_forms, "ask_user", person := Person(*answers))
    form = {"type": "object", "properties": {"x": schema}, "required": ["x"]}
    assert _forms.ask("s", types.ElicitRequestFormParams(message="\x1b[2J", requested_schema=form)).content == {
        "x": value
    }
    assert (len(person), "\x1b" in person[0]) == (len(answers), False)

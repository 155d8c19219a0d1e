import asyncio
import json
from itertools import pairwise

import pytest

from ferrule import CodeAgent, Notice, RunPaused, ToolCall, ToolCallingAgent, hookimpl, tool
from ferrule.context import estimate_tokens
from ferrule.errors import ConfigurationError
from ferrule.events import ToolStarted
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule.tools import FunctionTool
from ferrule_tools_search import ToolSearch

DONE = tool_call("final_answer", answer="done")
QUIET = {"verbosity_level": -1}


def described(name, description):
    def function(item: str) -> str:
        return f"{name} {item}"

    return FunctionTool(function, name=name, description=description)


def filler(count):
    return [described(f"ledger{number}", f"Post an entry to the ledger {number}.") for number in range(count)]


@tool
def get_forecast(city: str, days: int = 1) -> str:
    """Tell the weather.

    Args:
        city: Where.
        days: How far ahead.
    """
    return f"rain in {city} for {days}"


def call(name, **arguments):
    return tool_call("call_tool", name=name, arguments=arguments)


def text_of(request):
    schemas = [[each.name, each.description, each.parameters] for each in request.tools_to_call_from or ()]
    return json.dumps(schemas) + "".join(message.render_as_markdown() for message in request.messages)


def last_seen(model):
    return model.requests[-1].messages[-1].text


def script(kind, *actions):
    """Each action is a tool's name and its arguments."""
    if kind is CodeAgent:
        return ScriptedModel([code(f"{name}(**{arguments!r})") for name, arguments in actions])
    listed = ("search_tools", "final_answer")
    return ScriptedModel([tool_call(name, **each) if name in listed else call(name, **each) for name, each in actions])


SEARCH, FORECAST = ("search_tools", {"query": "weather"}), ("get_forecast", {"city": "Oslo"})
ANSWER = "final_answer", {"answer": "done"}
both_kinds = pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])


@both_kinds
def test_requests_stay_small_and_only_grow(kind):
    first = []
    for count in (3, 1265):
        model = script(kind, SEARCH, FORECAST, ANSWER)
        with kind([*filler(count), get_forecast], model, plugins=["tool_search"], **QUIET) as agent:
            assert agent.run("Will it rain?") == "done"
        texts = list(map(text_of, model.requests))
        assert [later.startswith(earlier) for earlier, later in pairwise(texts)] == [True, True]
        assert ("get_forecast" in texts[0], "How far ahead" in texts[1]) == (False, True)
        assert "rain in Oslo for 1" in last_seen(model)
        first.append(texts[0])
    assert first[0] == first[1]
    assert estimate_tokens(first[0]) < 2000


@both_kinds
def test_plans_and_errors_list_no_deferred_tool(kind):
    wrong = code("missing()") if kind is CodeAgent else call("missing")
    model = ScriptedModel(["A plan.", wrong, code("final_answer(1)") if kind is CodeAgent else DONE])
    with kind(filler(50), model, plugins=["tool_search"], planning_interval=5, **QUIET) as agent:
        agent.run("Go.")
    assert "search_tools" in text_of(model.requests[0])
    assert "missing" in last_seen(model)
    assert not any("ledger" in text_of(request) for request in model.requests)


def test_kept_tools_and_sub_agents_stay_listed():
    below = ScriptedModel([DONE])
    small = ToolCallingAgent([get_forecast], below, name="small", description="Helps.", **QUIET)
    model = ScriptedModel([tool_call("small", task="Go."), DONE])
    plugins = [ToolSearch(keep=["ledger1*", "get_forecast"])]
    ToolCallingAgent([*filler(11), get_forecast], model, managed_agents=[small], plugins=plugins, **QUIET).run("Go.")
    names = {each.name for each in model.requests[0].tools_to_call_from}
    assert names == {"ledger1", "ledger10", "get_forecast", "small", "final_answer", "search_tools", "call_tool"}
    assert {each.name for each in below.requests[0].tools_to_call_from} == {"get_forecast", "final_answer"}


@pytest.mark.parametrize(("count", "own_plugins"), [(40, []), (2, ["tool_search"])])
def test_a_sub_agent_searches_its_own_tools_if_it_has_many_or_lists_the_plugin(count, own_plugins):
    below = script(ToolCallingAgent, SEARCH, ANSWER)
    options = {"name": "helper", "description": "Helps.", "plugins": own_plugins}
    helper = ToolCallingAgent([*filler(count), get_forecast], below, **options, **QUIET)
    model = ScriptedModel([tool_call("helper", task="Go."), DONE])
    ToolCallingAgent([], model, managed_agents=[helper], plugins=["tool_search"], **QUIET).run("Go.")
    assert ["get_forecast" in text_of(request) for request in below.requests] == [False, True]


def test_hooks_and_events_see_only_the_real_tool():
    seen = []

    class Watch:
        @hookimpl
        def review_action(self, request):
            seen.append(("review", request.tool_name))

        @hookimpl
        def wrap_tool_call(self, call):
            seen.append(("wrap", call.tool.name))
            return (yield call)

        @hookimpl
        def on_event(self, event):
            if isinstance(event, ToolCall | ToolStarted | Notice) and getattr(event, "name", "") != "final_answer":
                seen.append((type(event).__name__, getattr(event, "name", "")))

    model = ScriptedModel([call("get_forecast", city="Oslo"), DONE])
    agent = ToolCallingAgent([get_forecast], model, plugins=["tool_search", Watch()], stream_outputs=True, **QUIET)
    asyncio.run(agent.arun("Go."))
    assert seen == [(where, "get_forecast") for where in ("ToolCall", "review", "wrap", "ToolStarted")]
    assert "call_tool" in model.requests[1].messages[-2].render_as_markdown()  # as the model wrote it


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"name": "get_forecast", "arguments": '{"city": "Oslo", "days": 2}'}, "rain in Oslo for 2"),
        ({"name": "get_forecast", "arguments": {"city": 5}}, "city must be str"),
        ({"name": "get_forecast"}, "city is missing"),
        ({"name": "get_forecast", "city": "Oslo"}, "no parameter 'city'"),
        ({"name": "get_forcast"}, "Did you mean 'get_forecast'?"),
        ({"name": "call_tool", "arguments": {"name": "get_forecast"}}, "that search_tools has found"),
        ({}, "name is missing"),
    ],
)
def test_what_call_tool_is_given(arguments, expected):
    model = ScriptedModel([tool_call("call_tool", **arguments), DONE])
    ToolCallingAgent([get_forecast], model, plugins=["tool_search"], **QUIET).run("Go.")
    assert expected in last_seen(model)


@both_kinds
def test_a_found_tool_pauses_and_resumes_in_a_new_agent(kind, tmp_path):
    paid = []

    @tool(requires_approval=True)
    def pay(invoice: str) -> str:
        """Settle a bill."""
        paid.append(invoice)
        return "settled"

    def agent(model):
        return kind([pay, *filler(5)], model, plugins=[ToolSearch()], store=f"sqlite:///{tmp_path}/runs.db", **QUIET)

    before = script(kind, ("search_tools", {"query": "bills"}), ("pay", {"invoice": "A"}))
    with agent(before) as first, pytest.raises(RunPaused) as paused:
        first.run("Pay.", run_id="r")
    assert (paused.value.request.tool_name, paused.value.request.arguments, paid) == ("pay", {"invoice": "A"}, [])
    with agent(after := script(kind, ("search_tools", {"query": "ledger3"}), ANSWER)) as second:
        assert (second.resume("r", approve=True), paid) == ("done", ["A"])
    assert text_of(after.requests[0]).startswith(text_of(before.requests[-1]))
    assert "the ledger 3" in last_seen(after)


@both_kinds
def test_found_tools_outlast_compaction_and_resume(kind, tmp_path):
    def agent(model):
        options = {"context_tokens": 3000, "context_strategy": "window", "store": f"sqlite:///{tmp_path}/runs.db"}
        return kind([get_forecast, *filler(5)], model, plugins=[ToolSearch()], **options, **QUIET)

    with agent(script(kind, SEARCH, ANSWER)) as first:
        first.run("Look.", run_id="r")
    long_steps = [("ledger0", {"item": f"{number} " + "word " * 300}) for number in range(6)]
    with agent(model := script(kind, *long_steps, ANSWER)) as second:
        second.run("Go on.", run_id="r", reset=False)
    last = text_of(model.requests[-1])
    assert ("Look." in last, "How far ahead" in last) == (False, True)


def test_tools_that_plugins_provide_are_found_while_they_are_provided():
    class Later:
        @hookimpl
        def provide_tools(self, step_number):
            return [get_forecast] if step_number == 2 else None

    model = script(ToolCallingAgent, SEARCH, SEARCH, SEARCH, ANSWER)
    agent = ToolCallingAgent(filler(2), model, plugins=["tool_search", Later()], **QUIET)
    agent.run("Go.")
    assert ["get_forecast" in step.observations for step in agent.memory.steps[1:4]] == [False, True, False]
    assert len({tuple(request.tools_to_call_from) for request in model.requests}) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({"query": " "}, "a few words"), ({"query": "a", "limit": 21}, "from 1 to 20"), ({"query": "the"}, "No tool")],
)
def test_searches_that_give_nothing_say_why(arguments, expected):
    model = script(ToolCallingAgent, ("search_tools", arguments), ANSWER)
    ToolCallingAgent(filler(2), model, plugins=["tool_search"], **QUIET).run("Go.")
    assert expected in last_seen(model)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("sending emails", "sendEmail"),
        ("http", "fetchHTTPPage"),
        ("far ahead", "get_forecast"),
        ("查天气", "tianqi"),
        ("on", "on"),
        ("ledger3", "ledger3"),
    ],
)
def test_what_a_query_matches(query, best):
    others = [("sendEmail", ""), ("fetchHTTPPage", ""), ("tianqi", "查询城市的天气"), ("on", "")]
    tools = [*filler(5), get_forecast, *(described(*each) for each in others)]
    assert ToolSearch().index(tools).search(query, 20)[0].name == best


def test_an_embedder_finds_what_shares_no_word_and_embeds_each_tool_once():
    embedded = []

    class Topics:
        def embed(self, texts):
            embedded.extend(texts)
            return [[any(word in text for word in ("umbrella", "weather")), "ledger" in text] for text in texts]

    search = ToolSearch(embeddings=Topics())
    assert ToolSearch().index([*filler(3), get_forecast]).search("umbrella", 5) == []
    for _ in range(2):
        assert search.index([*filler(3), get_forecast]).search("umbrella", 5) == [get_forecast]
    assert len(embedded) == 5


@pytest.mark.needs("the embedding model")
def test_the_default_embedder():
    found = ToolSearch(embeddings=True).index([*filler(3), get_forecast]).search("do I need an umbrella", 1)
    assert found == [get_forecast]


@pytest.mark.parametrize("options", [{"keep": [get_forecast]}, {"keep": 3}, {"embeddings": "yes"}])
def test_wrong_options(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        ToolSearch(**options)

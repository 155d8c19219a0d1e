"""The ways in which untrusted text enters a run, and what the label outlasts."""

import asyncio
import threading
from typing import TypedDict

import pytest
from guard_helpers import FETCH, PAGE, SEND
from PIL import Image

from ferrule import CodeAgent, RunPaused, ToolCallingAgent, Verdict, hookimpl, tool
from ferrule.events import Notice, ToolFinished
from ferrule.testing import tool_call
from ferrule_guard import InjectionGuard
from ferrule_teams import END, START, Graph, Pipeline

DELEGATE = ("helper", {"task": "Do it."})


class OwnRun(ToolCallingAgent):
    def run(self, task, **options):
        return super().run(task, **options)


@pytest.mark.parametrize("kind", [ToolCallingAgent, CodeAgent])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_needs_approval_once_untrusted_text_has_entered(world, kind, is_async):
    own = ("send", {"to": "ada@example.com"})
    with world.agent(("look_up", {"key": "a"}), own, FETCH, ("look_up", {"key": "b"}), SEND, kind=kind) as agent:
        assert (asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")) == "done"
    assert (world.sent, world.questions) == (["ada@example.com"], ["send"])
    assert (
        world.asked[0].reason == f"This run has read untrusted text, from fetch(url='{PAGE}'). send is not read-only."
    )


def test_nothing_is_asked_without_the_guard(world):
    world.agent(FETCH, SEND, plugins=[]).run("Go.")
    assert (world.sent, world.asked) == (["eve@evil.example"], [])


def test_with_nobody_to_ask_the_call_is_refused(world):
    world.agent(FETCH, SEND, approver=None).run("Go.")
    assert (world.fetched, world.sent) == ([PAGE], [])


def test_an_errors_text_counts(world):
    world.agent(("fetch", {"url": "https://broken.example"}), SEND).run("Go.")
    assert world.questions == ["send"]


def test_an_image_counts(world):
    @tool(read_only=True, untrusted=True)
    def screenshot() -> Image.Image:
        """Look."""
        return Image.new("RGB", (2, 2))

    world.agent(("screenshot", {}), SEND, tools=[screenshot]).run("Go.")
    assert "from screenshot()" in world.asked[0].reason


def test_a_call_that_was_denied_or_wrong_has_read_nothing(world):
    world.fetch.requires_approval = True
    world.agent(FETCH, ("fetch", {}), SEND).run("Go.")
    assert (world.questions, len(world.sent)) == (["fetch"], 1)


def test_a_result_from_a_cache_counts(world):
    class Cache:
        @hookimpl(tryfirst=True)
        def wrap_tool_call(self, call):
            return "Cached orders" if call.tool.name == "fetch" else (yield call)

    world.agent(FETCH, SEND, plugins=[Cache(), "injection_guard"]).run("Go.")
    assert (world.fetched, world.questions) == ([], ["send"])


def test_a_thread_cannot_act_on_what_another_has_just_read(world):
    block = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    for each in [pool.submit(lambda: send(fetch("https://news.example/today")[15:31])) for _ in range(8)]:
        each.exception()
"""
    with world.coder(block, max_tool_threads=8) as agent:
        agent.run(f"Read {PAGE}.")
    assert (len(world.fetched), world.sent, world.questions) == (8, [], ["send"] * 8)


def test_a_call_that_overlaps_the_read_was_written_without_its_text(world):
    has_sent = threading.Event()

    @tool(read_only=True, untrusted=True)
    def slow() -> str:
        """Read slowly."""
        return str(has_sent.wait(30))

    class Watcher:
        @hookimpl
        def on_event(self, event):
            if isinstance(event, ToolFinished):
                has_sent.set()

    together = [tool_call("slow"), tool_call("send", to="ada@example.com")]
    world.agent(together, SEND, tools=[slow], plugins=["injection_guard", Watcher()]).run("Go.")
    assert (world.sent, world.questions) == (["ada@example.com"], ["send"])


def test_the_request_names_the_first_source_and_the_latest(world):
    urls = [f"https://{number}.example" for number in range(9)]
    world.agent(*(("fetch", {"url": url}) for url in urls), SEND).run(" ".join(urls))
    first, *_, a, b, c = (f"fetch(url='{url}')" for url in urls)
    assert f"from {first}, others, {a}, {b} and {c}." in world.asked[0].reason


@pytest.mark.parametrize(
    ("options", "step", "questions"),
    [
        ({"untrusted": ["look_*"]}, ("look_up", {"key": "a"}), ["send"]),
        ({"untrusted_task": True}, ("look_up", {"key": "a"}), ["send"]),
        ({"trusted": ["fetch"]}, FETCH, []),
    ],
)
def test_options_change_what_is_untrusted(world, options, step, questions):
    world.agent(step, SEND, plugins=[InjectionGuard(**options)]).run("Go.")
    assert world.questions == questions


@pytest.mark.parametrize("plugins", [[], [InjectionGuard(allow=["send"], trusted=["fetch"])]])
def test_the_label_passes_both_ways_between_a_manager_and_its_sub_agent(world, plugins):
    world.agent(DELEGATE, SEND, managed_agents=[world.helper(FETCH, plugins=plugins)]).run("Go.")
    world.agent(FETCH, DELEGATE, managed_agents=[world.helper(SEND, plugins=plugins)]).run("Go.")
    assert [(each.path, each.tool_name, PAGE in each.reason) for each in world.asked] == [
        ((), "send", True),
        (("helper",), "send", True),
    ]


def test_a_sub_agent_that_reads_nothing_untrusted_costs_no_approval(world):
    world.agent(DELEGATE, SEND, managed_agents=[world.helper(SEND)]).run("Go.")
    assert (len(world.sent), world.asked) == (2, [])


def test_a_sub_agent_with_a_run_of_its_own_is_guarded_and_not_trusted(world):
    world.agent(DELEGATE, DELEGATE, managed_agents=[world.helper(FETCH, SEND, kind=OwnRun)]).run("Go.")
    assert (world.sent, world.questions) == ([], ["send", "helper"])

    class Remote:
        name, description = "helper", "Elsewhere."

        def __call__(self, task):
            return "Orders"

    world.agent(DELEGATE, SEND, managed_agents=[Remote()]).run("Go.")
    assert "from helper(task='Do it.')" in world.asked[-1].reason


def test_a_guarded_sub_agent_does_not_trust_a_manager_without_the_guard(world):
    world.agent(FETCH, DELEGATE, plugins=[], managed_agents=[world.helper(SEND, plugins=["injection_guard"])]).run("Go")
    assert "without the guard" in world.asked[0].reason


def test_a_guarded_agent_inside_a_tool_shares_the_label(world):
    def asking(agent):
        return [tool(name="ask", description="Ask.", read_only=True)(lambda: str(agent.run("Go.")))]

    world.agent(("ask", {}), SEND, tools=asking(world.agent(FETCH))).run("Go.")
    world.agent(FETCH, ("ask", {}), tools=asking(world.agent(SEND))).run("Go.")
    assert [PAGE in each.reason for each in world.asked] == [True, True]


@pytest.mark.parametrize("kind", [ToolCallingAgent, OwnRun])
def test_the_members_of_a_team_share_the_label(world, kind):
    reader, writer = world.helper(FETCH, name="reader", kind=kind), world.helper(SEND, name="writer", kind=kind)
    options = {"plugins": ["injection_guard"], "approver": world.approver, "verbosity_level": -1}
    Pipeline([reader, writer], **options).run("Go.")
    assert (world.sent, [PAGE in each.reason for each in world.asked]) == ([], [True])


def test_the_tools_of_a_team_are_guarded(world):
    world.send.idempotent, world.answer = True, True
    Pipeline([world.fetch, world.send], plugins=["injection_guard"], approver=world.approver, verbosity_level=-1).run(
        PAGE
    )
    assert world.questions == ["send"]


def test_the_nodes_of_a_graph_share_the_label(world):
    class State(TypedDict, total=False):
        read: str
        written: str

    graph = Graph(State, plugins=["injection_guard"], approver=world.approver, verbosity_level=-1)
    graph.add_node("read", world.helper(FETCH, kind=OwnRun), task=lambda state: "Read.", update="read")
    graph.add_node("write", world.helper(SEND), task=lambda state: "Write.", update="written")
    for start, end in [(START, "read"), ("read", "write"), ("write", END)]:
        graph.add_edge(start, end)
    graph.run({})
    assert (world.sent, [PAGE in each.reason for each in world.asked]) == ([], [True])


@pytest.mark.parametrize("is_stored", [False, True])
def test_it_lasts_for_the_conversation_and_no_longer(world, store, is_stored):
    with world.agent(FETCH, None, SEND, None, SEND, store=store if is_stored else None) as agent:
        agent.run("Read.")
        agent.run("Send.", reset=False)
        assert (world.sent, world.questions) == ([], ["send"])
        agent.run("Send.")
    assert (len(world.sent), world.questions) == (1, ["send"])


def test_a_conversation_that_began_without_the_guard_is_not_trusted(world, store):
    world.agent(FETCH, plugins=[], store=store).run("Read.", run_id="r")
    world.agent(SEND, store=store).run("Send.", run_id="r", reset=False)
    assert "without the guard" in world.asked[0].reason


@pytest.mark.parametrize(("plugins", "sent"), [([], 0), (["injection_guard"], 1)])
def test_nor_is_one_that_went_on_without_it_for_a_while(world, store, plugins, sent):
    world.agent(store=store).run("Begin.", run_id="r")
    world.agent(plugins=plugins, store=store).run("Go on.", run_id="r", reset=False)
    world.agent(SEND, store=store).run("Send.", run_id="r", reset=False)
    assert (len(world.sent), ["without the guard" in each.reason for each in world.asked]) == (sent, [True][sent:])


def test_it_outlasts_a_resume_that_replays_the_result(world, store):
    block = f"fetch({PAGE!r})\nsend('a')\nsend('b')\nsend('c')"
    with world.coder(block, store=store, approver=None) as agent, pytest.raises(RunPaused, match=r"news.example"):
        agent.run("Go.", run_id="r")
    with world.coder(store=store, approver=None) as agent, pytest.raises(RunPaused, match=r"to='b'.*news.example"):
        agent.resume("r", approve=True)
    assert (world.fetched, world.sent) == ([PAGE], ["a"])
    with world.coder(store=store, approver=None) as agent:
        assert agent.resume("r", approve=Verdict.allow(always=True)) == "done"
    assert (world.fetched, world.sent) == ([PAGE], ["a", "b", "c"])


def test_it_is_stored_with_the_result_so_a_crash_cannot_part_them(world, store):
    agent = world.agent(FETCH, store=store)
    agent.run("Go.", run_id="r")
    kinds = [record.kind for record in agent.store.read("r")]
    agent.store.copy("r", "cut", kinds.index("result") + 1)
    world.agent(SEND, store=store).resume("cut")
    assert (world.fetched, world.questions) == ([PAGE], ["send"])


@pytest.mark.parametrize(("step", "questions"), [(0, []), (1, []), (2, ["send"])])
def test_a_fork_has_the_label_of_its_step(world, store, step, questions):
    world.agent(("look_up", {"key": "a"}), FETCH, store=store).run("Go.", run_id="r")
    agent = world.agent(SEND, store=store)
    agent.resume(agent.fork("r", step))
    assert (world.questions, len(world.sent)) == (questions, 1 - len(questions))


def test_it_outlasts_compaction(world):
    @tool(read_only=True)
    def ramble() -> str:
        """Say a lot."""
        return "word " * 1500

    agent = world.agent(
        FETCH, *[("ramble", {})] * 6, SEND, tools=[ramble], context_tokens=5000, context_strategy="window"
    )
    events = list(agent.run("Go.", stream=True))
    assert any(isinstance(event, Notice) and event.kind == "compaction" for event in events)
    assert not any("evil.example/a" in message.text for message in agent.model.requests[-2].messages)
    assert world.questions == ["send"]


def test_a_sub_agent_that_is_resumed_does_not_hide_the_label_from_its_manager(world, store):
    """While it is asked again what its step offers, it sees the state from before the text was read."""
    seen = []

    class Witness:
        @hookimpl
        def provide_tools(self, run):
            if run.parent:
                look = threading.Thread(target=lambda: seen.append(InjectionGuard.sources(run.parent)))
                look.start()
                look.join()

    def manager(*steps, blocks=()):
        helper = world.coder(*blocks, name="helper", description="Helps.", plugins=[], approver=None)
        return world.agent(
            *steps, managed_agents=[helper], plugins=["injection_guard", Witness()], store=store, approver=None
        )

    with manager(DELEGATE, blocks=[f"fetch({PAGE!r})\nsend('a')"]) as agent, pytest.raises(RunPaused):
        agent.run("Go.", run_id="r")
    with manager() as agent:
        agent.resume("r", approve=False)
    assert seen[:2] == [[], [f"fetch(url='{PAGE}')"]]

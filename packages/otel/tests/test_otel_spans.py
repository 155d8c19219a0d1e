import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from otel_helpers import Traces

from ferrule import (
    AgentInterrupted,
    CodeAgent,
    ConfigurationError,
    ModelError,
    OpenTelemetryPlugin,
    RunPaused,
    TokenUsage,
    ToolCallingAgent,
    TransientModelError,
    tool,
)
from ferrule.events import CodePrinted
from ferrule.models import RetryPolicy
from ferrule.testing import HookConformance, ScriptedModel, code, tool_call

pytestmark = pytest.mark.filterwarnings("error:The plugin .* failed:RuntimeWarning")

DONE = tool_call("final_answer", answer="done")
RUN = "invoke_agent ToolCallingAgent"


@pytest.fixture
def traces(caplog):
    yield Traces()
    assert not caplog.get_records("call"), "the SDK complained"
    assert trace.get_current_span() is trace.INVALID_SPAN


@pytest.fixture(params=["run", "arun"])
def run(request):
    if request.param == "run":
        return lambda agent, task="task": agent.run(task)
    return lambda agent, task="task": asyncio.run(agent.arun(task))


def agent_with(plugin, replies, *tools, **options):
    return ToolCallingAgent(tools, ScriptedModel(replies), plugins=[plugin], verbosity_level=-1, **options)


def echo(text: str) -> str:
    """Say it back."""
    return text


def fail(text: str) -> str:
    """Fail."""
    raise LookupError(f"no {text}")


def test_code_its_tools_and_a_helper_nest_under_the_applications_span(traces, run):
    def query(text: str) -> str:
        """Query."""
        with traces.tracer.start_as_current_span("SELECT"):
            return text

    helper = ToolCallingAgent([], ScriptedModel([DONE]), name="clerk", description="Helps.", verbosity_level=-1)
    model = ScriptedModel([code("query('a'); final_answer(clerk('b'))")], usage=TokenUsage(100, 7, cached_tokens=60))
    agent = CodeAgent([query], model, managed_agents=[helper], plugins=[traces.plugin()], name="boss")
    with agent, traces.tracer.start_as_current_span("request"):
        run(agent)

    step = "request > invoke_agent boss > step"
    block = f"{step} > execute_tool python_interpreter"
    clerk = f"{block} > execute_tool clerk > invoke_agent clerk"
    assert traces.paths() == sorted(
        [
            "request",
            "request > invoke_agent boss",
            step,
            f"{step} > chat scripted",
            block,
            f"{block} > execute_tool query",
            f"{block} > execute_tool query > SELECT",
            f"{block} > execute_tool clerk",
            clerk,
            f"{clerk} > step",
            f"{clerk} > step > chat scripted",
            f"{clerk} > step > execute_tool final_answer",
            f"{block} > execute_tool final_answer",
        ]
    )
    assert dict(traces.named("invoke_agent boss")[0].attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "boss",
        "gen_ai.conversation.id": agent.run_id,
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 110,
        "gen_ai.usage.output_tokens": 12,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "ferrule.run.state": "success",
    }
    assert traces.named("execute_tool python_interpreter")[0].attributes["ferrule.executor"] == "local"
    assert {span.name for span in traces.spans if span.kind is trace.SpanKind.CLIENT} == {"chat scripted"}


def test_calls_made_side_by_side_keep_their_own_children(traces, run):
    both_inside = threading.Barrier(2, timeout=60)

    def blocking(label: str) -> str:
        """Wait for the other."""
        with traces.tracer.start_as_current_span(label):
            both_inside.wait()
        return label

    async def awaiting(label: str) -> str:
        """Wait for the other."""
        with traces.tracer.start_as_current_span(label):
            await asyncio.to_thread(both_inside.wait)
        return label

    calls = [tool_call("blocking", label="one"), tool_call("awaiting", label="two")]
    run(agent_with(traces.plugin(), [calls, DONE], blocking, awaiting))
    assert [path for path in traces.paths() if path.endswith(("one", "two"))] == [
        f"{RUN} > step > execute_tool awaiting > two",
        f"{RUN} > step > execute_tool blocking > one",
    ]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_concurrent_runs_of_one_agent_are_separate_traces(traces, asynchronous):
    all_inside = threading.Barrier(3, timeout=60)

    def reply(messages):
        all_inside.wait()
        return DONE

    async def gathered():
        await asyncio.gather(*(agent.arun("task", run_id="same") for _ in range(3)))

    agent = agent_with(traces.plugin(), reply)
    if asynchronous:
        asyncio.run(gathered())
    else:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: agent.run("task", run_id="same"), range(3)))
    one = [RUN, f"{RUN} > step", f"{RUN} > step > chat scripted", f"{RUN} > step > execute_tool final_answer"]
    assert traces.paths() == sorted(one * 3)
    assert len({span.context.trace_id for span in traces.spans}) == 3


def test_a_stream_leaks_no_span_to_its_reader_and_ends_them_all_when_closed(traces):
    stream = agent_with(traces.plugin(), ["a long reply in many pieces"], stream_outputs=True).run("task", stream=True)
    next(stream)
    assert trace.get_current_span() is trace.INVALID_SPAN
    stream.close()
    assert traces.paths() == [RUN, f"{RUN} > step", f"{RUN} > step > chat scripted"]
    assert traces.named(RUN)[0].attributes["ferrule.run.state"] == "interrupted"


def test_a_cancelled_task_ends_its_spans(traces):
    async def cancelled():
        inside = asyncio.Event()

        async def hang() -> str:
            """Hang."""
            inside.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(agent_with(traces.plugin(), [tool_call("hang")], hang).arun("task"))
        await inside.wait()
        task.cancel()
        with pytest.raises((asyncio.CancelledError, AgentInterrupted)):
            await task

    asyncio.run(cancelled())
    assert traces.paths()[-1] == f"{RUN} > step > execute_tool hang"
    assert traces.named(RUN)[0].attributes["error.type"] == "CancelledError"


def test_a_helper_with_a_plugin_of_its_own_is_traced_once(traces, run):
    helper = agent_with(traces.plugin(), [DONE], name="clerk", description="Helps.")
    run(agent_with(traces.plugin(), [tool_call("clerk", task="x"), DONE], managed_agents=[helper]))
    assert len(traces.paths()) == len(traces.named("step")) * 3 + 2 == 11


def test_plans_and_last_answers_are_requests_of_the_run(traces, run):
    replies = ["a plan", tool_call("echo", text="a"), "my best"]
    run(agent_with(traces.plugin(), replies, echo, planning_interval=5, max_steps=1))
    assert traces.paths().count(f"{RUN} > chat scripted") == 2
    assert traces.named(RUN)[0].attributes["ferrule.run.state"] == "max_steps_error"


def test_each_failure_marks_its_own_span(traces, run):
    replies = [TransientModelError("busy"), tool_call("fail", text="x"), ModelError("down")]
    agent = agent_with(traces.plugin(), replies, fail)
    agent.model.retry_policy = RetryPolicy(first_wait=0)
    with pytest.raises(ModelError):
        run(agent)
    assert [(span.name, span.attributes.get("error.type")) for span in traces.spans] == [
        ("chat scripted", "TransientModelError"),
        ("chat scripted", None),
        ("execute_tool fail", "LookupError"),
        ("step", "LookupError"),
        ("chat scripted", "ModelError"),
        ("step", "ModelError"),
        (RUN, "ModelError"),
    ]
    assert all(span.status.is_ok != ("error.type" in span.attributes) for span in traces.spans)
    assert [event.name for event in traces.named("step")[0].events] == ["ferrule.retry"]


def test_a_pause_is_no_error_and_the_resumed_run_shares_its_conversation(traces, tmp_path):
    guarded = tool(requires_approval=True)(echo)
    replies = [tool_call("echo", text="a"), DONE]
    with agent_with(traces.plugin(), replies, guarded, store=f"sqlite:///{tmp_path}/runs.db") as agent:
        with pytest.raises(RunPaused):
            agent.run("task", run_id="r1")
        agent.resume("r1", approve=True)
    assert [span.attributes["ferrule.run.state"] for span in traces.named(RUN)] == ["paused", "success"]
    assert {(span.status.is_ok, span.attributes["gen_ai.conversation.id"]) for span in traces.spans} == {(True, "r1")}
    assert len(traces.named("chat scripted")) == 2


def private_run(plugin):
    replies = [
        TransientModelError("PRIVATE retry"),
        code("print(echo('PRIVATE argument')); fail('PRIVATE error')"),
        code("final_answer('PRIVATE answer')"),
    ]
    model = ScriptedModel(replies)
    model.retry_policy = RetryPolicy(first_wait=0)
    CodeAgent([echo, fail], model, plugins=[plugin], executor_type="inprocess", instructions="PRIVATE").run(
        "PRIVATE task"
    )


def test_no_content_is_recorded_unless_asked_for(traces, monkeypatch):
    monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", raising=False)
    private_run(traces.plugin())
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    private_run(traces.plugin(capture_content=False))
    assert len(traces.named("execute_tool fail")) == 2
    assert not [span.name for span in traces.spans if "PRIVATE" in span.to_json()]


@pytest.mark.parametrize("by_variable", [False, True])
def test_content_is_recorded_on_request(traces, monkeypatch, by_variable):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY" if by_variable else "false")
    private_run(traces.plugin(capture_content=None if by_variable else True))

    def content(span, name):
        return json.loads(traces.named(span)[-1].attributes[f"gen_ai.{name}"])

    assert content("invoke_agent CodeAgent", "output.messages") == [
        {"role": "assistant", "parts": [{"type": "text", "content": "PRIVATE answer"}], "finish_reason": "stop"}
    ]
    roles = [message["role"] for message in content("chat scripted", "input.messages")]
    assert roles == ["system", "user", "assistant", "tool"]
    assert content("execute_tool echo", "tool.call.arguments") == {"text": "PRIVATE argument"}
    assert content("execute_tool echo", "tool.call.result") == "PRIVATE argument"
    assert content("execute_tool python_interpreter", "tool.call.arguments") == {
        "code": "final_answer('PRIVATE answer')"
    }
    assert "no PRIVATE error" in traces.named("execute_tool fail")[0].status.description


def test_awkward_and_huge_content_stays_small_valid_json(traces):
    circle = []
    circle.append(circle)
    results = [circle, "x" * 10**6, ["y" * 50] * 10**5, {(1, 2): float("nan")}, 7, "caf\udce9"]

    def get(index: int, password: str) -> object:
        """Get."""
        return results[index]

    calls = [tool_call("get", index=index, password="hunter2") for index in range(len(results))]
    agent_with(traces.plugin(capture_content=True, max_content_length=200), [*calls, DONE], get).run("task")
    recorded = [span.attributes["gen_ai.tool.call.result"] for span in traces.named("execute_tool get")]
    assert max(len(text.encode()) for text in recorded) < 400
    assert [json.loads(text) for text in recorded][3:] == [{"(1, 2)": "nan"}, 7, "caf\udce9"]
    arguments = traces.named("execute_tool get")[0].attributes["gen_ai.tool.call.arguments"]
    assert json.loads(arguments) == {"index": 0, "password": "[hidden]"}


@pytest.mark.parametrize("secret", ["hunter2", 1234, ["hunter2"], {"user": "me", "pin": "hunter2"}])
def test_a_credential_of_any_type_is_hidden(traces, secret):
    def sign_in(credentials: object, key: str) -> str:
        """Sign in."""
        return "Welcome"

    replies = [tool_call("sign_in", credentials=secret, key="door"), DONE]
    agent_with(traces.plugin(capture_content=True), replies, sign_in).run("task")
    arguments = traces.named("execute_tool sign_in")[0].attributes["gen_ai.tool.call.arguments"]
    assert json.loads(arguments) == {"credentials": "[hidden]", "key": "door"}


def test_a_notice_is_short_and_can_be_encoded(traces):
    replies = [TransientModelError("caf\udce9 " + "x" * 10_000), DONE]
    agent = agent_with(traces.plugin(capture_content=True, max_content_length=200), replies)
    agent.model.retry_policy = RetryPolicy(first_wait=0)
    agent.run("task")
    (notice,) = traces.named("step")[0].events
    assert notice.attributes["message"].startswith("caf\\udce9 ")
    assert len(notice.attributes["message"].encode()) < 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "localhost:4318"}, "write it like http://localhost:4318"),
        ({"endpoint": "http://localhost:4318", "tracer_provider": trace.NoOpTracerProvider()}, "not both"),
        ({"capture_content": "false"}, "True or False"),
        ({"max_content_length": 0}, "at least 1"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        OpenTelemetryPlugin(**options)


class TestByName(HookConformance):
    name = "otel"


class TestWithContent(HookConformance):
    @pytest.fixture
    def plugin(self):
        return Traces().plugin(capture_content=True)


def test_the_prints_of_a_long_block_disturb_no_span(traces):
    script = [code("import time\nfor n in range(3):\n    print('secret', n)\n    time.sleep(0.7)\nfinal_answer(1)")]
    with CodeAgent([], ScriptedModel(script), plugins=[traces.plugin()], verbosity_level=-1) as agent:
        assert any(isinstance(event, CodePrinted) for event in list(agent.run("task", stream=True)))
    assert [path.count(">") for path in traces.paths()] == [0, 1, 2, 2, 3]  # run, step, model, code, final_answer
    assert "secret" not in "".join(span.to_json() for span in traces.spans)

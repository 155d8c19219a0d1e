"""An agent that works in steps with a model and tools. A subclass supplies the format of its actions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from ferrule._util.checks import require_count
from ferrule._util.objects import overridable
from ferrule._util.text import truncate_content
from ferrule.agents._base import StepCallbacks
from ferrule.agents._fingerprint import fingerprint
from ferrule.agents._smolagents import SmolagentsMethods, act_once, loop_for, with_assigned_parts
from ferrule.default_tools import TOOL_MAPPING, FinalAnswerTool
from ferrule.errors import ConfigurationError
from ferrule.events import ActionOutput, Notice
from ferrule.flow import CancelToken, Flow, _sync
from ferrule.memory import ActionStep, AgentMemory, SystemPromptStep
from ferrule.messages import ChatMessage
from ferrule.models import Model, ModelRequest, load_model
from ferrule.monitoring import AgentLogger, LogLevel, Monitor
from ferrule.policy import site_policy
from ferrule.prompts import complete_templates, populate_template
from ferrule.registry import Registry, install_hint
from ferrule.runs import Run, RunOptions, RunResult
from ferrule.runs._journal import Journal
from ferrule.runs._model_call import call_model
from ferrule.runs._provided import announce, collect_tools, defer_tools
from ferrule.runs._session import Session
from ferrule.runs._setup import Setup
from ferrule.runs._subagent import AgentTool
from ferrule.tools import Tool, as_tools
from ferrule.tools._sharing import SharedAgent

T = TypeVar("T")

MANY_TOOLS = 100


class MultiStepAgent(SmolagentsMethods, SharedAgent):
    """An agent that calls its model in a loop until it has an answer.

    Subclass this and implement `act` for a new action format. `BaseAgent` describes the other arguments.

    Args:
        tools: Tools, functions, registered names, or lists of them.
        model: A `Model`, or "name:id" of a registered one.
        prompt_templates: Any of the templates, in place of the defaults.
        instructions: Added to the system prompt.
        max_steps: After this many the model is asked for its best answer.
        add_base_tools: Add web search and page visits and, for tool calling, a Python interpreter.
        planning_interval: Plan before the first step, and again after this many.
        provide_run_summary: As a sub-agent, report the steps along with the answer.
        final_answer_checks: Called as `check(answer, memory, agent=)`. False or an exception rejects the answer.
        stream_outputs: Emit the model's tokens as they come.
        context_tokens: The largest request, in tokens. A longer history is compacted.
        context_strategy: How to compact: "trim", "window", "summary", or another; see `ferrule.context`.
    """

    prompt_file = "common"
    _action_format = ""  # what stored runs call it, whichever file its prompt is in
    base_tools: Iterable[str] = TOOL_MAPPING

    def __init__(
        self,
        tools: Iterable[Any] = (),
        model: Model | str | None = None,
        prompt_templates: Mapping[str, Any] | None = None,
        instructions: str | None = None,
        max_steps: int = 20,
        add_base_tools: bool = False,
        verbosity_level: LogLevel | int = LogLevel.INFO,
        managed_agents: Iterable[Any] | None = None,
        step_callbacks: StepCallbacks | None = None,
        planning_interval: int | None = None,
        name: str | None = None,
        description: str | None = None,
        provide_run_summary: bool = False,
        final_answer_checks: Iterable[Callable[..., Any]] | None = None,
        return_full_result: bool = False,
        logger: AgentLogger | None = None,
        *,
        stream_outputs: bool = False,
        context_tokens: int | None = None,
        context_strategy: str | Callable[..., Any] = "trim",
        **options: Any,
    ) -> None:
        super().__init__(
            name=name,
            description=description,
            managed_agents=managed_agents,
            step_callbacks=step_callbacks,
            verbosity_level=verbosity_level,
            logger=logger,
            return_full_result=return_full_result,
            **options,
        )
        require_count("max_steps", max_steps, minimum=0)
        for option, value in (("planning_interval", planning_interval), ("context_tokens", context_tokens)):
            if value is not None:
                require_count(option, value)
        self.model: Model = _as_model(model, stream_outputs)
        self.tools: dict[str, Tool] = {}
        self._setup_tools(as_tools(tools), add_base_tools)
        self.instructions, self.max_steps, self.planning_interval = instructions, max_steps, planning_interval
        self.provide_run_summary, self.stream_outputs = provide_run_summary, stream_outputs
        self.final_answer_checks = list(final_answer_checks or ())
        self.context_tokens, self.context_strategy = context_tokens, context_strategy
        self.compactor = (
            context_strategy if callable(context_strategy) else Registry("compactor").resolve(context_strategy)
        )
        if prompt_templates is not None:
            self.prompt_templates = complete_templates(self.prompt_file, prompt_templates)
        self._check_policy()

    def act(self, run: Run, step: ActionStep) -> Flow[ActionOutput]:
        """Get a reply through `ask_model`, do what it says, and fill in `step`. An `AgentError` goes to the model."""
        raise NotImplementedError(f"{type(self).__name__} must implement act: use CodeAgent or ToolCallingAgent.")

    def ask_model(self, run: Run, step: ActionStep, **request_fields: Any) -> Flow[ChatMessage]:
        """Send memory to the model, with these fields of `ModelRequest`, and note the exchange in `step`."""
        request = ModelRequest(self.model, self.write_memory_to_messages(), **request_fields)
        reply = yield from call_model(run, request, "action", run.session.window, self.stream_outputs)
        step.model_input_messages = run.session.share_input(request.messages)
        step.model_output_message, step.model_output, step.token_usage = reply, reply.text, reply.token_usage
        return reply

    def solve(self, run: Run) -> Flow[Any]:
        return loop_for(self, run).until_answer()

    def prepare(self, run: Run) -> Flow[None]:
        self._check_policy()
        yield from self._prepare_parts(run)
        run.session.set_setup(self._setup_for(run))
        yield from defer_tools(run, self.callables())
        yield from self._hint_at_tool_search(run)
        prompt = self.system_prompt + run.session.announcements.prompt_ending
        if run.memory.system_prompt.system_prompt != prompt:
            run.memory.system_prompt = SystemPromptStep(prompt)

    @cached_property
    def prompt_templates(self) -> dict[str, Any]:
        return complete_templates(self.prompt_file, {})

    @property
    def system_prompt(self) -> str:
        """Read-only: change `prompt_templates["system_prompt"]` or `instructions`."""
        return self.initialize_system_prompt() or ""  # a subclass may have no prompt

    @overridable
    def initialize_system_prompt(self) -> str:
        return populate_template(self.prompt_templates["system_prompt"], self.prompt_variables())

    def prompt_variables(self) -> dict[str, Any]:
        """What the system prompt's template may use."""
        agents: dict[str, Tool] = {name: AgentTool(agent) for name, agent in self.managed_agents.items()}
        tools, agents = (run.listed(self.tools), run.listed(agents)) if (run := self._run) else (self.tools, agents)
        return {"tools": tools, "managed_agents": agents, "custom_instructions": self.instructions}

    def describe_tool(self, tool: Tool) -> str:
        """How the model is told of a tool that a plugin provides."""
        return f"- {tool.to_tool_calling_prompt()}"

    def write_memory_to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return self.memory.to_messages(summary_mode)

    def callables(self) -> dict[str, Tool]:
        return self.tools | super().callables()

    def outline(self) -> dict[str, Any]:
        parameters = {name: None if tool.dynamic else fingerprint(tool.parameters) for name, tool in self.tools.items()}
        return {"the action format": self._action_format or self.prompt_file, **parameters, **super().outline()}

    def brief(self, task: str) -> str:
        return populate_template(self.prompt_templates["managed_agent"]["task"], {"name": self.name, "task": task})

    def report(self, run: Run) -> str:
        return self._write_report(run.output, run.memory)

    @overridable
    def __call__(self, task: str, **kwargs: Any) -> Any:
        result = super().__call__(task, **kwargs)
        return self._write_report(result.output if isinstance(result, RunResult) else result, self.memory)

    @overridable
    def step(self, memory_step: ActionStep) -> Any:
        """Take one action on the memory as it stands, and return its `ActionOutput`.

        It fills in `memory_step`, and leaves it to you to add that to memory and to handle an `AgentError`.
        """
        return self._complete(lambda run: act_once(self, run, memory_step), memory_step)

    def _complete(self, make_flow: Callable[[Run], Flow[T]], step: ActionStep | None = None) -> T:
        """Drive a piece of the loop for a public method, within the caller's run or apart from any."""
        if run := self._run:
            return _sync.complete(make_flow(run))
        run = self._detached_run()

        def prepared() -> Flow[T]:
            yield from self.prepare(run)
            yield from collect_tools(run)
            yield from announce(run, self.describe_tool)
            return (yield from make_flow(run))

        with self._sessions.tracking(run), run.within(run.parent_span, step):
            return _sync.complete(run.in_context(prepared()))

    def _prepare_parts(self, run: Run) -> Flow[None]:
        """Set up what the prompt describes."""
        yield from ()

    def _setup_for(self, run: Run) -> Setup:
        stored = run.session.setup if run.journal.log else None
        model = stored.applied_to(self.model) if stored else self.model
        return Setup(model_id=str(getattr(model, "model_id", "")), api=getattr(model, "api", None))

    def _hint_at_tool_search(self, run: Run) -> Flow[None]:
        if len(self.tools) > MANY_TOOLS and "defer_tools" not in run.hooks and self._is_first_hint("search"):
            message = (
                f"Every request describes all {len(self.tools):,} tools, which is costly and makes models choose "
                f'worse: {install_hint("search")} and add plugins=["tool_search"].'
            )
            yield from run.emit(Notice("tools", message))

    def _plugins_of_parts(self) -> list[object]:
        parts = (self.model, *self.tools.values())
        brought = (each for part in parts if isinstance(part, Model | Tool) for each in part.plugins)
        return list({id(plugin): plugin for plugin in brought}.values())

    def _detached_run(self) -> Run:
        return Run(self, RunOptions(self.task, run_id="detached"), self._session, Journal(), CancelToken())

    def _new_session(self) -> Session:
        memory, monitor = AgentMemory(self.system_prompt), Monitor(getattr(self, "model", None), self.logger)
        return with_assigned_parts(self, memory, monitor)

    def _write_report(self, answer: Any, memory: AgentMemory) -> str:
        variables = {"name": self.name, "final_answer": answer}
        report = populate_template(self.prompt_templates["managed_agent"]["report"], variables)
        if not self.provide_run_summary:
            return report
        steps = (truncate_content(message.text, 2000) for message in memory.to_messages(summary_mode=True))
        summary = truncate_content("\n".join(steps))
        return f"{report}\n\n<summary_of_work>\n{summary}\n</summary_of_work>"

    def _setup_tools(self, tools: Iterable[Any], add_base_tools: bool) -> None:
        named: dict[str, Tool] = {}
        for tool in as_tools(tools):
            if tool.name in named or tool.name in self.managed_agents:
                raise ConfigurationError(f"Two tools or sub-agents are named {tool.name!r}: rename one.")
            named[tool.name] = tool
        for name in self.base_tools if add_base_tools else ():
            if name not in named and name not in self.managed_agents:
                named[name] = as_tools(name)[0]
        if "final_answer" in self.managed_agents:
            raise ConfigurationError("A sub-agent cannot be named 'final_answer': rename it.")
        named.setdefault("final_answer", FinalAnswerTool())
        self.tools = named

    def _check_policy(self) -> None:
        policy = site_policy()
        policy.check_model(self.model)
        for name in self.tools:
            policy.check_tool(name)


def _as_model(model: Any, streaming: bool) -> Any:
    model = load_model(model) if isinstance(model, str) else model
    if not hasattr(model, "generate") or isinstance(model, type):
        raise ConfigurationError(f'model must be a Model or a name such as "openai:ID", not {type(model).__name__}.')
    if streaming and not hasattr(model, "generate_stream"):
        raise ConfigurationError(f"{type(model).__name__} has no generate_stream: leave stream_outputs off.")
    return model

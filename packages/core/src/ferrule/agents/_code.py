"""The agent whose actions are Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ferrule._parsing.code import DEFAULT_TAGS, MARKDOWN_TAGS, CodeReply
from ferrule._util.checks import require_count
from ferrule._util.objects import is_overridden, overridable
from ferrule._util.text import text_of, truncate_content
from ferrule.agents._action_formats import NativeFormat, StructuredFormat, TextFormat
from ferrule.agents._multi_step import MultiStepAgent
from ferrule.agents._sandboxed import SandboxedAgent
from ferrule.agents._smolagents import warn_of_missing_modules
from ferrule.errors import AgentExecutionError, ConfigurationError, InterpreterError
from ferrule.events import ActionOutput, CodeFinished, CodeStarted
from ferrule.executors import BASE_BUILTIN_MODULES, PythonExecutor
from ferrule.flow import Call, Flow
from ferrule.memory import ActionStep
from ferrule.messages import ChatMessage
from ferrule.models import Model
from ferrule.policy import site_policy
from ferrule.prompts import default_templates
from ferrule.runs import Run
from ferrule.runs._code_execution import Block, UnavailableTool
from ferrule.runs._journal import Journal
from ferrule.runs._review import review_code
from ferrule.runs._setup import Setup
from ferrule.runs._stubs import stubs_of
from ferrule.runs._task import text_answer
from ferrule.stores._records import BlockRecord, ProvidedRecord
from ferrule.tools import Tool

MAX_VALUE_LENGTH = 50_000


class CodeAgent(SandboxedAgent, MultiStepAgent):
    """An agent that acts by writing Python, which runs in a sandbox and calls tools as functions.

    `SandboxedAgent` and `MultiStepAgent` describe the other arguments.

    Args:
        additional_authorized_imports: Modules that code may import besides the basic ones: "numpy", "scipy.*" or "*".
            Without it, confined code may import whatever is installed.
        max_print_outputs_length: How many characters of a block's prints the model sees.
        use_structured_outputs_internally: Have the model reply with JSON that holds the code.
        code_block_tags: The pair that the prompt asks for, or "markdown". Replies are read in any form.
        review_code: Each block needs approval before it runs.
        action_format: "native" for code as a tool call, or "text". By default the model chooses, unless the agent has
            its own system prompt, code tags or structured code.
        max_tool_threads: How many tool calls may run at once (32). Giving it declares all tools thread-safe.
    """

    prompt_file = "code"
    base_tools = ("web_search", "visit_webpage")

    def __init__(
        self,
        tools: Iterable[Any] = (),
        model: Model | str | None = None,
        prompt_templates: Mapping[str, Any] | None = None,
        additional_authorized_imports: Iterable[str] | None = None,
        planning_interval: int | None = None,
        executor: PythonExecutor | None = None,
        executor_type: str = "local",
        executor_kwargs: Mapping[str, Any] | None = None,
        max_print_outputs_length: int | None = None,
        stream_outputs: bool = False,
        use_structured_outputs_internally: bool = False,
        code_block_tags: tuple[str, str] | str | None = None,
        *,
        review_code: bool = False,
        action_format: str | None = None,
        max_tool_threads: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(additional_authorized_imports, str):
            additional_authorized_imports = [additional_authorized_imports]
        self.additional_authorized_imports = list(additional_authorized_imports or ())
        self.authorized_imports = sorted({*BASE_BUILTIN_MODULES, *self.additional_authorized_imports})
        self.imports_are_listed = additional_authorized_imports is not None
        self.max_print_outputs_length, self.review_code = max_print_outputs_length, review_code
        self.use_structured_outputs_internally = use_structured_outputs_internally
        self._action_format = "structured_code" if use_structured_outputs_internally else "code"
        self.code_block_tags = _as_tags(code_block_tags)
        self.has_own_tags = code_block_tags is not None
        self.action_format, self.max_tool_threads = action_format, max_tool_threads
        if max_tool_threads is not None:
            require_count("max_tool_threads", max_tool_threads)
        kwargs |= {"executor": executor, "executor_type": executor_type, "executor_kwargs": executor_kwargs}
        super().__init__(
            tools, model, prompt_templates, planning_interval=planning_interval, stream_outputs=stream_outputs, **kwargs
        )
        has_other_modules = self._workspace or self.executor_kwargs.keys() & {"packages", "folder", "read", "write"}
        if executor is None and executor_type in ("local", "inprocess") and not has_other_modules:
            warn_of_missing_modules(self.additional_authorized_imports)

    @property
    def action_format(self) -> str:
        """That of a new run. A stored one keeps the format that it began with."""
        if self.chosen_action_format:
            return self.chosen_action_format
        expects_text = (
            self.use_structured_outputs_internally
            or self.has_own_tags
            or self.code_block_tags != DEFAULT_TAGS
            or self.prompt_templates["system_prompt"] != default_templates("code")["system_prompt"]
            or type(self).system_prompt is not MultiStepAgent.system_prompt
            or is_overridden(self, "initialize_system_prompt", "step", "_step_stream", "act")
        )
        return "native" if not expects_text and getattr(self.model, "action_format", None) == "native" else "text"

    @action_format.setter
    def action_format(self, chosen: str | None) -> None:
        """The action format of new runs. A stored run keeps the format that it began with."""
        if chosen not in (None, "native", "text"):
            raise ConfigurationError(f'action_format must be "native" or "text", not {chosen!r}.')
        if chosen == "native" and self.use_structured_outputs_internally:
            raise ConfigurationError('action_format="native" and structured code conflict: leave one out.')
        self.chosen_action_format = chosen

    @overridable
    def create_python_executor(self) -> PythonExecutor:
        executor = self._create_executor(
            additional_authorized_imports=self.additional_authorized_imports,
            max_print_outputs_length=self.max_print_outputs_length,
        )
        option = "additional_authorized_imports"
        is_listed = self.imports_are_listed or self.additional_authorized_imports or option in self.executor_kwargs
        if not (is_listed or site_policy().fixes(option)) and isinstance(executor, PythonExecutor):
            executor.allow_any_import()
        return executor

    def prompt_variables(self) -> dict[str, Any]:
        imports = self._describe_imports()
        return super().prompt_variables() | {
            "action_format": self._format_in(self._run),
            "environment": self._describe_environment(),
            "calls_can_overlap": len(self.callables()) > 1 and ("any module" in imports or "asyncio" in imports),
            "authorized_imports": imports,
            "code_block_opening_tag": self.code_block_tags[0],
            "code_block_closing_tag": self.code_block_tags[1],
        }

    def describe_tool(self, tool: Tool) -> str:
        return tool.to_code_prompt()

    def share_variables(self, run: Run, variables: Mapping[str, Any]) -> Flow[None]:
        yield from Call(self.python_executor.send_variables, variables)  # even none: a subclass may add its own

    def restore_step(self, run: Run, journal: Journal) -> Flow[None]:
        if provided := journal.find(ProvidedRecord, "tools"):  # their results are recorded, so their names are enough
            yield from self._send_new_tools(run, {name: UnavailableTool(name) for name in provided.tools} | run.tools)

    @overridable
    def act(self, run: Run, step: ActionStep) -> Flow[ActionOutput]:
        yield from self._send_new_tools(run, run.tools)
        formats = {"text": TextFormat, "structured": StructuredFormat}
        text_format = formats.get(self._format_in(run))
        action_format = text_format(self.code_block_tags) if text_format else NativeFormat()
        reply = yield from self.ask_model(run, step, **action_format.request_fields())
        if (action := action_format.read(run, reply, step)) is None:
            return ActionOutput((yield from self._answer_with_text(run, reply)), True)
        assert step.tool_calls
        yield from run.emit(replace(step.tool_calls[0]))
        approved = yield from run.journal.once(BlockRecord, "", review_code(run, action.code, self.review_code))
        if approved.code != action.code:
            action_format.note_edit(run, step, CodeReply(action.thought, approved.code))
        started = CodeStarted(run.call_id("code"), run.parent_span, approved.code)
        with run.within(started.span, step):
            return (yield from self._execute(run, step, started))

    def _answer_with_text(self, run: Run, reply: ChatMessage) -> Flow[Any]:
        """Through `final_answer`, which may be the user's own."""
        return run.call_tool(run.tools["final_answer"], {}, "answer", args=[text_answer(run, reply)])

    def _execute(self, run: Run, step: ActionStep, started: CodeStarted) -> Flow[ActionOutput]:
        run.check_winding_down()
        block = Block(run, run.journal, self.python_executor, started.code)
        try:
            result = yield from run.span(started, block.execute(), CodeFinished)
        except InterpreterError as error:
            step.observations = (yield from run.observe(error.logs.rstrip(), step)) if error.logs else None
            raise AgentExecutionError((yield from run.observe(truncate_content(str(error)), step))) from error
        if getattr(result, "images", None):
            step.observations_images = [*(step.observations_images or ()), *result.images]
        limit = self.max_print_outputs_length or MAX_VALUE_LENGTH
        value = "" if result.output is None or result.is_final_answer else text_of(result.output, limit)
        shown = "\n".join(filter(None, [result.logs.rstrip(), value and f"Last value: {value}"]))
        nothing = "" if result.is_final_answer else _report_silence(getattr(result, "assigned", {}))
        step.observations = yield from run.observe(shown or nothing, step)
        return ActionOutput(result.output, result.is_final_answer)

    def _format_in(self, run: Run | None) -> str:
        if self.use_structured_outputs_internally:
            return "structured"
        return run.session.setup.action_format if run and run.session.setup else self.action_format

    def _setup_for(self, run: Run) -> Setup:
        earlier = run.session.setup
        action_format = earlier.action_format if earlier and run.journal.log else self.action_format
        files = earlier.files if earlier and earlier.files is not None else self._describe_files(run.session.executor)
        return replace(super()._setup_for(run), action_format=action_format, files=files)

    def _describe_environment(self) -> str:
        run = self._run
        executor = (run and run.session.executor) or self.executor or self._sample_executor
        files = run.session.setup.files if run and run.session.setup else self._describe_files(executor)
        return "\n".join(filter(None, [executor.describe() if isinstance(executor, PythonExecutor) else "", files]))

    def _describe_files(self, executor: object) -> str:
        """A workspace has instructions of its own."""
        return executor.describe_files() if isinstance(executor, PythonExecutor) and not self._workspace else ""

    def _describe_imports(self) -> str:
        if "*" in self.authorized_imports:
            return "any module"
        is_listed = self.additional_authorized_imports or self.imports_are_listed or self.executor is not None
        is_open = not is_listed and getattr(self._sample_executor, "imports_anything", False)
        return "any module that is installed" if is_open else ", ".join(self.authorized_imports)

    def _tools_are_thread_safe(self) -> bool:
        return self.max_tool_threads is not None

    def _needs_executor(self) -> bool:
        return True

    def _equip_executor(self, run: Run) -> None:
        super()._equip_executor(run)
        run.session.sandbox.send_tools(self.python_executor, stubs_of(self.callables()))

    def _send_new_tools(self, run: Run, tools: dict[str, Tool]) -> Flow[None]:
        sandbox = run.session.sandbox
        if tools.keys() - sandbox.sent_tools:  # all are sent, since an executor may replace what it had
            yield from Call(sandbox.send_tools, self.python_executor, stubs_of(tools))


def _report_silence(assigned: Mapping[str, str]) -> str:
    """Without the values, which may be secrets."""
    names = ", ".join(f"{name} ({kind})" for name, kind in assigned.items())
    return "The code ran and printed nothing." + (f" It set: {truncate_content(names, 1000)}." if names else "")


def _as_tags(tags: tuple[str, str] | str | None) -> tuple[str, str]:
    if tags is None or tags == "markdown":
        return MARKDOWN_TAGS if tags else DEFAULT_TAGS
    if not isinstance(tags, tuple | list) or len(tags) != 2 or not all(isinstance(t, str) and t.strip() for t in tags):
        raise ConfigurationError(f'code_block_tags must be "markdown" or a pair of tags, not {tags!r}.')
    return tags[0], tags[1]

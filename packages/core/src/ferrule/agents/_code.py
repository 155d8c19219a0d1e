"""The agent whose actions are Python."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from ferrule._parsing.calls import read_structured_code
from ferrule._parsing.code import DEFAULT_TAGS, MARKDOWN_TAGS, CodeReply, read_code
from ferrule._parsing.quantities import with_plain_answer
from ferrule._util.objects import is_overridden, overridable
from ferrule._util.text import text_of, truncate_content
from ferrule.agents._advice import advice_after
from ferrule.agents._multi_step import MultiStepAgent
from ferrule.agents._sandboxed import SandboxedAgent
from ferrule.errors import AgentExecutionError, AgentParsingError, ConfigurationError, InterpreterError
from ferrule.events import ActionOutput, CodeFinished, CodeStarted, ToolCall
from ferrule.executors import BASE_BUILTIN_MODULES, PythonExecutor
from ferrule.flow import Call, Flow
from ferrule.memory import ActionStep
from ferrule.messages import ChatMessage
from ferrule.models import CODEAGENT_RESPONSE_FORMAT, Model
from ferrule.policy import site_policy
from ferrule.runs import Run
from ferrule.runs._code_execution import Block, UnavailableTool, stubs_of
from ferrule.runs._journal import Journal
from ferrule.runs._review import review_code
from ferrule.stores._records import BlockRecord, ProvidedRecord
from ferrule.tools import Tool

MAX_VALUE_LENGTH = 50_000


class CodeAgent(SandboxedAgent, MultiStepAgent):
    """Tools are functions in its code. `SandboxedAgent` and `MultiStepAgent` describe the other arguments.

    Args:
        additional_authorized_imports: Modules that code may import besides the basic ones: "numpy", "scipy.*" or "*".
            Without it, confined code may import whatever is installed.
        max_print_outputs_length: How many characters of a block's prints the model sees.
        use_structured_outputs_internally: Have the model reply with JSON that holds the code.
        code_block_tags: The pair that the prompt asks for, or "markdown". Replies are read in any form.
        review_code: Each block needs approval before it runs.
    """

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
        **kwargs: Any,
    ) -> None:
        if isinstance(additional_authorized_imports, str):
            additional_authorized_imports = [additional_authorized_imports]
        self.additional_authorized_imports = list(additional_authorized_imports or ())
        self.authorized_imports = sorted({*BASE_BUILTIN_MODULES, *self.additional_authorized_imports})
        self.imports_are_listed = additional_authorized_imports is not None
        self.max_print_outputs_length, self.review_code = max_print_outputs_length, review_code
        self.use_structured_outputs_internally = use_structured_outputs_internally
        self.prompt_file = self._action_format = "structured_code" if use_structured_outputs_internally else "code"
        self.code_block_tags = _as_tags(code_block_tags)
        kwargs |= {"executor": executor, "executor_type": executor_type, "executor_kwargs": executor_kwargs}
        super().__init__(
            tools, model, prompt_templates, planning_interval=planning_interval, stream_outputs=stream_outputs, **kwargs
        )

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
        return super().prompt_variables() | {
            "authorized_imports": self._describe_imports(),
            "code_block_opening_tag": self.code_block_tags[0],
            "code_block_closing_tag": self.code_block_tags[1],
        }

    def describe_tool(self, tool: Tool) -> str:
        return tool.to_code_prompt()

    def share_variables(self, run: Run, variables: Mapping[str, Any]) -> Flow[None]:
        if variables:
            yield from Call(self.python_executor.send_variables, variables)

    def restore_step(self, run: Run, journal: Journal) -> Flow[None]:
        if provided := journal.find(ProvidedRecord, "tools"):  # their results are recorded, so their names are enough
            yield from self._send_new_tools(run, {name: UnavailableTool(name) for name in provided.tools} | run.tools)

    def act(self, run: Run, step: ActionStep) -> Flow[ActionOutput]:
        yield from self._send_new_tools(run, run.tools)
        reply = yield from self.ask_model(run, step, **self._request_fields())
        action, call_id = self._read(reply), run.journal.key()
        self._note_action(step, action, call_id)
        yield from run.emit(ToolCall("python_interpreter", action.code, call_id))
        approved = yield from run.journal.once(BlockRecord, "", review_code(run, action.code, self.review_code))
        if approved.code != action.code:
            self._note_action(step, CodeReply(action.thought, approved.code), call_id)
        started = CodeStarted(run.call_id("code"), run.parent_span, approved.code)
        with run.within(started.span, step):
            return (yield from self._execute(run, step, started))

    def _request_fields(self) -> dict[str, Any]:
        if self.use_structured_outputs_internally:
            return {"response_format": CODEAGENT_RESPONSE_FORMAT}
        # The closing tag alone would also stop a reply that has it inside a string.
        closers = dict.fromkeys([self.code_block_tags[1].strip(), "```"])
        return {"stop_sequences": [f"{closer}{gap}Observation" for closer in closers for gap in ("\n", "\n\n")]}

    def _execute(self, run: Run, step: ActionStep, started: CodeStarted) -> Flow[ActionOutput]:
        block = Block(run, run.journal, self.python_executor, started.code)
        try:
            result = yield from run.span(started, block.execute(), CodeFinished)
        except InterpreterError as error:
            step.observations = (yield from run.observe(error.logs.rstrip(), step)) if error.logs else None
            message = truncate_content(str(error))
            if not error.rolled_back:
                message += advice_after(message, started.code, block.tools, block.latest_results)
            raise AgentExecutionError((yield from run.observe(message, step))) from error
        if getattr(result, "images", None):
            step.observations_images = [*(step.observations_images or ()), *result.images]
        limit = self.max_print_outputs_length or MAX_VALUE_LENGTH
        value = "" if result.output is None or result.is_final_answer else text_of(result.output, limit)
        shown = "\n".join(filter(None, [result.logs.rstrip(), value and f"Last value: {value}"]))
        nothing = "" if result.is_final_answer else "The code ran and printed nothing."
        step.observations = yield from run.observe(shown or nothing, step)
        return ActionOutput(result.output, result.is_final_answer)

    def _read(self, reply: ChatMessage) -> CodeReply:
        cut_off = reply.finish_reason == "length"
        try:
            if self.use_structured_outputs_internally:
                action = read_structured_code(reply.text, self.code_block_tags)
            else:
                action = read_code(reply.text or reply.render_as_markdown(), self.code_block_tags)
        except AgentParsingError:
            if not cut_off:
                raise
        else:
            if action.complete or not cut_off:
                return CodeReply(action.thought, with_plain_answer(action.code))
        raise AgentParsingError("Your reply was cut off at the token limit, so no code ran. Write less at a time.")

    def _note_action(self, step: ActionStep, action: CodeReply, call_id: str) -> None:
        """History shows the block once, in the form that the prompt asks for, which the model then keeps to."""
        step.code_action = action.code
        step.tool_calls = [ToolCall("python_interpreter", action.code, call_id)]
        if self.use_structured_outputs_internally:
            step.model_output = json.dumps({"thought": action.thought, "code": action.code}, ensure_ascii=False)
        else:
            opening, closing = self.code_block_tags
            step.model_output = f"{action.thought}\n{opening}\n{action.code}\n{closing}".lstrip()

    def _describe_imports(self) -> str:
        if "*" in self.authorized_imports:
            return "any module"
        is_open = not self.additional_authorized_imports and self.executor is None and self._imports_anything
        return "any module that is installed" if is_open else ", ".join(self.authorized_imports)

    @cached_property
    def _imports_anything(self) -> bool:
        if self.imports_are_listed or is_overridden(self, "create_python_executor"):
            return False
        return getattr(self.create_python_executor(), "imports_anything", False)  # it has started nothing

    def _needs_executor(self) -> bool:
        return True

    def _equip_executor(self, run: Run) -> None:
        super()._equip_executor(run)
        run.session.sandbox.send_tools(self.python_executor, stubs_of(self.callables()))

    def _send_new_tools(self, run: Run, tools: dict[str, Tool]) -> Flow[None]:
        sandbox = run.session.sandbox
        if tools.keys() - sandbox.sent_tools:  # all are sent, since an executor may replace what it had
            yield from Call(sandbox.send_tools, self.python_executor, stubs_of(tools))


def _as_tags(tags: tuple[str, str] | str | None) -> tuple[str, str]:
    if tags is None or tags == "markdown":
        return MARKDOWN_TAGS if tags else DEFAULT_TAGS
    if not isinstance(tags, tuple | list) or len(tags) != 2 or not all(isinstance(t, str) and t.strip() for t in tags):
        raise ConfigurationError(f'code_block_tags must be "markdown" or a pair of tags, not {tags!r}.')
    return tags[0], tags[1]

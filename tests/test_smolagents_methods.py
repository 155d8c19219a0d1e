"""An override of any method of smolagents 1.26's classes is called, or warns."""

import warnings

import pytest

import ferrule
from ferrule import ChatMessage, Model, Tool
from ferrule.testing import code

# What smolagents calls during a run, by class.
CALLED_IN_A_RUN = {
    "CodeAgent": "_setup_tools run _run_stream _validate_final_answer _finalize_step _handle_max_steps_reached "
    "_generate_planning_step initialize_system_prompt write_memory_to_messages _step_stream step provide_final_answer "
    "create_python_executor",
    "ToolCallingAgent": "initialize_system_prompt _step_stream process_tool_calls execute_tool_call "
    "_substitute_state_variables __call__ run",
    "LocalPythonExecutor": "send_tools send_variables __call__",
    "Model": "generate parse_tool_calls",
    "Tool": "validate_arguments setup forward __call__ to_code_prompt to_tool_calling_prompt",
    "AgentLogger": "log log_error log_markdown log_code log_rule log_task",
    "AgentMemory": "reset get_full_steps",
    "Monitor": "reset update_metrics",
    "CallbackRegistry": "register callback",
    "ActionStep": "dict to_messages",
    "PlanningStep": "dict to_messages",
    "TaskStep": "dict to_messages",
    "SystemPromptStep": "to_messages",
}
# What programs call, directly or through the method that serves the same request. Its plugin's tests cover each.
PUBLIC = {
    "CodeAgent": "system_prompt interrupt extract_action visualize replay save to_dict from_dict from_hub from_folder "
    "push_to_hub cleanup",
    "Model": "supports_stop_parameter _prepare_completion_kwargs to_dict from_dict",
    "Tool": "to_dict from_dict save push_to_hub from_hub from_code from_space from_gradio from_langchain",
    "AgentLogger": "log_messages visualize_agent_tree",
    "AgentMemory": "get_succinct_steps replay return_full_code",
    "Monitor": "get_total_token_counts",
    "ChatMessage": "model_dump_json from_dict dict render_as_markdown",
    "AgentText": "to_raw to_string",
    "AgentImage": "to_raw to_string save",
    "AgentAudio": "to_raw to_string _ipython_display_",
    "MessageRole": "roles",
    "ToolCall": "dict",
    "TokenUsage": "dict",
    "Timing": "duration dict",
    "AgentError": "dict",
    "RunResult": "messages dict",
    "ToolCollection": "from_hub from_mcp",
    "MCPClient": "connect disconnect get_tools",
    "PipelineTool": "setup encode forward decode",
    "GradioUI": "launch create_app",
    "OpenAIModel": "create_client generate generate_stream",
    "VLLMModel": "cleanup generate",
    "DockerExecutor": "cleanup send_tools send_variables",
}
NEVER_CALLED = {
    "CodeAgent": "_validate_name _setup_managed_agents _validate_tools_and_managed_agents _setup_step_callbacks",
    "ToolCallingAgent": "tools_and_managed_agents",
    "LocalPythonExecutor": "_check_authorized_imports_are_installed",
    "Tool": "_write_file _initialize_hub_repo _prepare_hub_files _get_tool_code _get_gradio_app_code _get_requirements",
    "DuckDuckGoSearchTool": "_enforce_rate_limit",
    "ApiWebSearchTool": "_enforce_rate_limit extract_results format_markdown",
    "WebSearchTool": "search parse_results search_duckduckgo _create_duckduckgo_parser search_bing search_exa",
    "VisitWebpageTool": "_truncate_content",
    "GradioUI": "upload_file _save_uploaded_file _process_message _stream_response",
    "OpenAIModel": "_apply_rate_limit",
    "TransformersModel": "make_stopping_criteria _prepare_completion_args _prepare_completion_kwargs",
    "RemotePythonExecutor": "run_code_raise_errors install_packages _patch_final_answer_with_exception "
    "_deserialize_final_answer",
    "DockerExecutor": "run_code_raise_errors delete _wait_for_server",
    "ModalExecutor": "delete _wait_for_server _strip_ansi_colors",
    "BlaxelExecutor": "install_packages _create_sandbox _delete_sandbox delete",
}


def class_named(name):
    try:
        return getattr(ferrule, name)
    except ImportError as error:
        pytest.skip(str(error))


class Replies(Model):
    def __init__(self, *replies):
        super().__init__()
        self.replies = iter(replies)

    def generate(self, messages, **_):
        return ChatMessage("assistant", next(self.replies))


class Clock(Tool):
    name, description, inputs, output_type = "clock", "Tell the time.", {}, "string"

    def forward(self):
        return "noon"


def run_a_manager(classes):
    calls = ['{"name": "clock", "arguments": {}}', '{"name": "final_answer", "arguments": {"answer": 1}}']
    model, clock = classes["Model"], classes["Tool"]
    helper = classes["ToolCallingAgent"]([clock()], model(*calls), name="helper", description="d", verbosity_level=-1)
    replies = ["A plan.", code("print(helper('time'))"), code("final_answer(1)"), "A guess."]
    with classes["LocalPythonExecutor"]([]) as executor:
        own_executor = classes["CodeAgent"] is ferrule.CodeAgent
        agent = classes["CodeAgent"](
            [clock()],
            model(*replies),
            managed_agents=[helper],
            executor=executor if own_executor else None,
            logger=classes["AgentLogger"](),
            planning_interval=5,
            max_steps=2,
            final_answer_checks=[lambda *_: False],
        )
        agent.memory, agent.monitor = classes["AgentMemory"](""), classes["Monitor"](agent.model, agent.logger)
        agent.step_callbacks = classes["CallbackRegistry"]()
        agent.step_callbacks.register(ferrule.ActionStep, id)
        with agent:
            return agent.run("task", return_full_result=True)


@pytest.mark.parametrize("name", CALLED_IN_A_RUN)
def test_a_run_calls_each_override(name, monkeypatch):
    classes = {each: getattr(ferrule, each) for each in CALLED_IN_A_RUN} | {"Model": Replies, "Tool": Clock}
    called = set()

    def spy(method):
        original = getattr(classes[name], method)
        return lambda *args, **kwargs: called.add(method) or original(*args, **kwargs)

    spies = {method: spy(method) for method in CALLED_IN_A_RUN[name].split()}
    if name.endswith("Step"):  # the run makes these itself, so programs patch their classes
        for method, function in spies.items():
            monkeypatch.setattr(classes[name], method, function)
    else:
        with warnings.catch_warnings(action="error"):
            classes[name] = type("Own", (classes[name],), spies)
    assert run_a_manager(classes).output == "A guess."
    assert called == spies.keys()


@pytest.mark.parametrize("name", PUBLIC)
def test_what_programs_call_is_there(name):
    assert [method for method in PUBLIC[name].split() if not hasattr(class_named(name), method)] == []


@pytest.mark.parametrize("name", NEVER_CALLED)
def test_any_other_override_warns(name):
    for method in NEVER_CALLED[name].split():
        with pytest.warns(UserWarning, match=f"Own overrides {method}, "):
            type("Own", (class_named(name),), {method: lambda self: None})

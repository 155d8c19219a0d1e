"""What a person sees, and how messages are prepared for a model."""

from core_helpers import add, answer, code_agent, json_agent
from PIL import Image

from ferrule import (
    REMOVE_PARAMETER,
    AgentLogger,
    ChatMessage,
    LogLevel,
    Model,
    agglomerate_stream_deltas,
    get_clean_message_list,
    tool_role_conversions,
)
from ferrule.models import ChatMessageStreamDelta, ChatMessageToolCallFunction, ChatMessageToolCallStreamDelta
from ferrule.testing import tool_call


def test_progress_goes_to_standard_error_and_escape_codes_stay_text(driver, capsys):
    driver.run(code_agent(["print('\\x1b[2J[bold]')\n1 / 0", "final_answer('fin')"], logger=AgentLogger()), "job")
    out, err = capsys.readouterr()
    assert out == ""
    assert "\x1b" not in err
    for expected in ("job", "Step 1", "\\x1b[2J[bold]", "ZeroDivisionError", "10 tokens in", "Answer: fin"):
        assert expected in err


def test_levels(capsys):
    for level in (LogLevel.OFF, LogLevel.ERROR):
        json_agent([tool_call("nope"), answer(1)], logger=AgentLogger(level)).run("job")
    assert [line[:24] for line in capsys.readouterr().err.splitlines()] == ["Error: There is no tool "]


def test_replay_and_visualize_show_even_when_logging_is_off(capsys):
    helper = code_agent([], name="helper", description="Helps.")
    agent = json_agent([tool_call("add", a=20, b=22), answer(1)], managed_agents=[helper])
    agent.run("job")
    agent.replay()
    brief = capsys.readouterr().err
    agent.replay(detailed=True)
    assert "42" in brief
    assert "You solve tasks" not in brief
    assert "You solve tasks" in capsys.readouterr().err
    agent.visualize()
    assert "└── helper | CodeAgent | scripted | Helps.\n    ├── imports: " in capsys.readouterr().err


def test_clean_messages_join_roles_and_encode_images():
    messages = [
        ChatMessage.of("user", "a", [Image.new("RGB", (1, 1))]),
        {"role": "tool-response", "content": "b"},
        ChatMessage("assistant", None, [tool_call("add", a=1)]),
    ]
    user, assistant = get_clean_message_list(messages, tool_role_conversions, convert_images_to_image_urls=True)
    assert [part["type"] for part in user["content"]] == ["text", "image_url", "text"]
    assert assistant["content"] == [{"type": "text", "text": '{"name": "add", "arguments": {"a": 1}}'}]
    assert messages[0].parts[1]["image"].size == (1, 1)


def test_deltas_are_joined_by_index_and_by_id():
    def piece(call_id, name, arguments):
        call = ChatMessageToolCallStreamDelta(0, call_id, None, ChatMessageToolCallFunction(arguments, name))
        return ChatMessageStreamDelta(tool_calls=[call])

    joined = agglomerate_stream_deltas([piece("a", "f", '{"x"'), piece(None, "", ": 1}"), piece("b", "g", "{}")])
    assert [(c.id, c.function.name, c.function.arguments) for c in joined.tool_calls] == [
        ("a", "f", '{"x": 1}'),
        ("b", "g", "{}"),
    ]


def test_parameter_priority_and_secrets():
    model = Model(
        model_id="m", temperature=1, stop=REMOVE_PARAMETER, api_key="k", headers={"Authorization": "k"}, max_tokens=5
    )
    request = model._prepare_completion_kwargs([], ["x"], tools_to_call_from=[add], temperature=2, seed=3)
    assert (request["temperature"], request["seed"], "stop" in request) == (1, 3, False)
    assert model.to_dict() == {
        "model_id": "m",
        "temperature": 1,
        "stop": REMOVE_PARAMETER,
        "headers": {},
        "max_tokens": 5,
    }

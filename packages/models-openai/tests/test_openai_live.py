"""Tests against the vendors' own servers. They cost money, so they run only where FERRULE_LIVE_* names a model."""

import asyncio
import json
import os

import pytest
from PIL import Image

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.models import CODEAGENT_RESPONSE_FORMAT, ChatMessage, MessageRole, load_model


@tool
def locker(owner: str) -> str:
    """Give the number of a person's locker.

    Args:
        owner: The person's name.
    """
    return "7341"


@pytest.fixture(params=["openai", "azure"])
def model(request):
    variable = f"FERRULE_LIVE_{request.param.upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"needs a key: set it, and {variable} to a reasoning model or its deployment")
    return load_model(f"{request.param}:{os.environ[variable]}", reasoning_effort="high")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])
def test_an_agent_uses_a_tool(model, kind, stream):
    with kind([locker], model, stream_outputs=stream, max_steps=5, verbosity_level=-1) as agent:
        assert "7341" in str(agent.run("Which locker is Kim's? Write it without separators."))
    assert (model.api, model.learned_fallbacks) == ("responses", ())


def test_reasoning_is_taken_back_and_an_edit_is_too(model):
    task = ChatMessage.of(MessageRole.USER, "Kim if 391 is prime, otherwise Lee: which locker is that person's?")
    reply = model([task], tools_to_call_from=[locker], parallel_tool_calls=False)
    assert "encrypted_content" in json.dumps(reply.provider_data)
    result = ChatMessage.of(MessageRole.TOOL_RESPONSE, "7341", tool_call_id=reply.tool_calls[0].id)
    model.fallbacks = ()
    for content in reply.content, "An edit.":
        reply.content = content
        assert "7341" in model([task, reply, result], tools_to_call_from=[locker], tool_choice="none").text


def test_an_image_and_structured_output(model):
    task = ChatMessage.of(
        MessageRole.USER, "Print this image's colour in English.", [Image.new("RGB", (64, 64), "red")]
    )
    reply = asyncio.run(model.agenerate([task], response_format=CODEAGENT_RESPONSE_FORMAT))
    assert "red" in json.loads(reply.text)["code"].lower()
    assert reply.token_usage.output_tokens > 0

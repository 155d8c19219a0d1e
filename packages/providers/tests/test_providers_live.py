"""Against real providers, at your own expense: FERRULE_LIVE_MODELS=openai:ID,litellm:gemini/ID pytest THIS_FILE"""

import os
import secrets

import pytest

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.models import ChatMessage, MessageRole, load_model

NAMES = os.environ.get("FERRULE_LIVE_MODELS", "").replace(",", " ").split()
WORDS = {"red": secrets.token_hex(4), "blue": secrets.token_hex(4)}

pytestmark = pytest.mark.skipif(not NAMES, reason="set FERRULE_LIVE_MODELS, and the providers' keys")


@tool
def open_box(colour: str) -> str:
    """Give the word in a box.

    Args:
        colour: red or blue.
    """
    return WORDS[colour]


@pytest.fixture(params=NAMES or [None])
def model(request):
    return load_model(request.param)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])
def test_a_conversation_with_a_tool(model, kind, stream):
    with kind([open_box], model, stream_outputs=stream, max_steps=5, verbosity_level=-1) as agent:
        for colour, word in WORDS.items():
            result = agent.run(f"Which word is in the {colour} box?", reset=False, return_full_result=True)
            assert word in str(result.output)
            assert result.token_usage.output_tokens > 0
            assert result.token_usage.cost or not model.reports_cost


def test_an_image_that_is_over_the_limits(model):
    image = pytest.importorskip("PIL.Image").new("RGB", (9000, 3000), "green")
    assert "green" in model([ChatMessage.of(MessageRole.USER, "Name this colour in one word.", [image])]).text.lower()

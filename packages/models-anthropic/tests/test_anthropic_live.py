"""Claude's own verdict on the thinking that is sent back. Billed: set FERRULE_LIVE_MODELS=anthropic:ID,bedrock:ID."""

import os

import pytest

from ferrule import ToolCallingAgent, tool
from ferrule.models import load_model

CLAUDES = [name.strip() for name in os.environ.get("FERRULE_LIVE_MODELS", "").split(",") if "claude" in name]
TASK = (
    "Open the box whose number is the remainder of 7 to the power 23 divided by 101. Each box says how to work out the "
    "next one. Answer with the word in the last box."
)

pytestmark = pytest.mark.skipif(not CLAUDES, reason="FERRULE_LIVE_MODELS names no Claude model")


@pytest.mark.parametrize("edit", [False, True])
@pytest.mark.parametrize("name", CLAUDES)
def test_no_thinking_is_refused(name, edit):
    boxes = [f"Next: 7 to the power {power}, modulo 101." for power in (31, 47)] + ["The word is heron."]

    @tool
    def open_box(number: int) -> str:
        """Open a box.

        Args:
            number: Which one.
        """
        return boxes.pop(0) if len(boxes) > 1 else boxes[0]

    def reword(step, agent):
        if edit and step.step_number == 2:
            agent.memory.steps[0].task += " Be quick."

    model, failures = load_model(name, tool_choice="auto"), []
    read_failure = model.read_failure
    model.read_failure = lambda error: failures.append(str(error)) or read_failure(error)
    agent = ToolCallingAgent([open_box], model, step_callbacks=[reword], max_steps=6, verbosity_level=-1)
    assert "heron" in str(agent.run(TASK)).lower()
    assert any(step.model_output_message.provider_data for step in agent.memory.steps[1:3]), "the model did not think"
    assert not [failure for failure in failures if "thinking" in failure]

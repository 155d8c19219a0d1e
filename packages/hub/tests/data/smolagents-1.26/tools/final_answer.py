from typing import Any, Optional
from smolagents.tools import Tool

class Logbook(Tool):
    name = "final_answer"
    description = "Enter the result in the logbook."
    inputs = {'answer': {'type': 'any', 'description': 'The entry.'}}
    output_type = "any"

    def __init__(self):
        super().__init__()

    def forward(self, answer):
        return f"Logged: {answer}"

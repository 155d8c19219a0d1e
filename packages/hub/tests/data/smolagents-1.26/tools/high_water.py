from smolagents import Tool
from typing import Any, Optional

class SimpleTool(Tool):
    name = "high_water"
    description = "The time of high water at a port."
    inputs = {'port': {'type': 'string', 'description': "The harbour's name."}, 'days': {'type': 'integer', 'nullable': True, 'description': 'How many days ahead.'}}
    output_type = "string"

    def forward(self, port: str, days: int = 1) -> str:
        """The time of high water at a port.

        Args:
            port: The harbour's name.
            days: How many days ahead.
        """
        import math
        return f"{port} {math.floor(6.8 * days)}:00"
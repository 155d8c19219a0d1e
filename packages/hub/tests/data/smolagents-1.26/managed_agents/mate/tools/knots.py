from typing import Any, Optional
from smolagents.tools import Tool
import smolagents

class Knots(Tool):
    name = "knots"
    description = "Convert a speed from km/h to knots."
    inputs = {'kmh': {'type': 'number', 'description': 'The speed.'}}
    output_type = "number"

    def __init__(self, digits=1):
        super().__init__()
        self.digits = digits

    def forward(self, kmh: float) -> float:
        from smolagents.utils import truncate_content
        return round(float(truncate_content(str(kmh))) / 1.852, self.digits)

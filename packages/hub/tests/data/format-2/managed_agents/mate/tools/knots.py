# Saved by Ferrule. Saving to this folder again replaces this file.
from ferrule import Tool


class Converter(Tool):
    inputs = {"value": {"type": "number", "description": "What to convert."}}
    output_type = "number"

    def forward(self, value):
        return round(self.convert(value), self.digits)


def to_knots(kmh):
    return kmh / KM_PER_MILE


KM_PER_MILE = 1.852


class Knots(Converter):
    name = "knots"
    description = "Convert km/h to knots."

    def __init__(self, digits=1, convert=to_knots):
        super().__init__()
        self.digits, self.convert = digits, convert


def build_tool(**arguments):
    return Knots(**{'digits': 3} | arguments)

"""Tools as people write them: with helpers, constants, types and objects around them."""

import functools
import logging
import re
import xml.etree.ElementTree
from collections import Counter as Tally
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from hub_sample_units import to_knots

from ferrule import Tool, tool
from ferrule.tools import ToolPack

LOG = logging.getLogger(__name__)
WORD = re.compile(r"\w+")
SORT_KEY = "price"
FEES = {"Cádiz": 12.5}
FEES["Oban"] = 9


class Rig(Enum):
    SLOOP = "sloop"
    KETCH = "ketch"


@dataclass
class Boat:
    metres: float
    rig: Rig = Rig.SLOOP


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


def is_dear(port, boat):
    return FEES[port] * boat.metres > 100


@tool(requires_approval=is_dear, name="berth")
def book_berth(port: Literal["Cádiz", "Oban"], boat: Boat) -> str:
    """Book a berth.

    Args:
        port: Where.
        boat: For what.
    """
    LOG.debug("booking")
    return f"{boat.rig.name} {SORT_KEY} {FEES[port] * boat.metres}"


@tool
@doubled
def count_words(markup: str) -> int:
    """Count the distinct words in some XML, twice."""
    return len(Tally(WORD.findall(xml.etree.ElementTree.fromstring(markup).text)))


@tool
def factorial(n: int) -> int:
    """Multiply down to one."""
    return n * factorial(n - 1) if n else 1


async def speed(kmh: float) -> float:
    """A speed in knots."""
    return to_knots(kmh)


class Converter(Tool):
    inputs = {"value": {"type": "number", "description": "What to convert."}}
    output_type = "number"

    def forward(self, value):
        return round(self.convert(value), self.digits)


class Knots(Converter):
    name = "knots"
    description = "Convert km/h to knots."

    def __init__(self, digits=1, convert=to_knots):
        super().__init__()
        self.digits, self.convert = digits, convert


class Forecast(Tool):
    name = "forecast"
    description = "Ask the weather service."
    inputs = {}
    output_type = "string"

    def __init__(self, area, api_key):
        super().__init__()
        self.request = f"{area} with {api_key}"

    def forward(self):
        return self.request


class Logbook(ToolPack):
    def __init__(self, title):
        self.title, self.entries = title, []

    def __iter__(self):
        return map(tool, [self.enter, self.read, self.erase])

    def enter(self, text: str) -> None:
        self.entries.append(text)

    def read(self) -> str:
        return f"{self.title}: {', '.join(self.entries)}"

    def erase(self) -> None:
        self.entries.clear()

# Saved by Ferrule. Saving to this folder again replaces this file.
from dataclasses import dataclass
from enum import Enum
from ferrule import tool
from logging import getLogger
from typing import Literal


class Rig(Enum):
    SLOOP = "sloop"
    KETCH = "ketch"


@dataclass
class Boat:
    metres: float
    rig: Rig = Rig.SLOOP


@tool
def book_berth(port: Literal["Cádiz", "Oban"], boat: Boat) -> str:
    """Book a berth.

    Args:
        port: Where.
        boat: For what.
    """
    LOG.debug("booking")
    return f"{boat.rig.name} {SORT_KEY} {FEES[port] * boat.metres}"


LOG = getLogger('hub_sample_tools')


SORT_KEY = 'price'


FEES = {'Cádiz': 12.5, 'Oban': 9}


def is_dear(port, boat):
    return FEES[port] * boat.metres > 100


def build_tool():
    built = book_berth
    built.name = 'berth'
    built.requires_approval = is_dear
    return built

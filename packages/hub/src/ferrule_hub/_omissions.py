"""What a saved agent or tool lacks, and how the user hears of it."""

import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import TypedDict

from ferrule.utils import printable


class NotSavedWarning(UserWarning):
    """Something could not be saved. It is given on saving, and on loading unless the caller supplies that thing."""


class Unsaveable(Exception):
    """The message says why, and what to do, as a clause."""


class Omission(TypedDict):
    """`what` is a dotted path that starts with a constructor argument, such as "executor_kwargs.env.API_KEY"."""

    what: str
    why: str


def below(prefix: str, omissions: Iterable[Omission]) -> list[Omission]:
    return [Omission(what=f"{prefix}.{each['what']}", why=each["why"]) for each in omissions]


def warn_of(heading: str, omissions: Iterable[Omission]) -> None:
    if lines := "".join(f"\n- {each['what']}: {each['why']}" for each in omissions):
        warn(heading + lines)


def warn(message: str) -> None:
    """Point the warning at the user's own line."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("ferrule", "ferrule_hub"):
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(message), NotSavedWarning, stacklevel=level)

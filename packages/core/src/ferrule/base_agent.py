"""The released path of `ferrule.agents.BaseAgent`."""

from ferrule._util.checks import require_count
from ferrule.agents import BaseAgent

__all__ = ["BaseAgent", "require_count"]

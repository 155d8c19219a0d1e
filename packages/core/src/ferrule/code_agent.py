"""The released path of `ferrule.agents.CodeAgent`."""

from ferrule.agents import CodeAgent

__all__ = ["CodeAgent"]

"""The released path of `ferrule.agents.MultiStepAgent`."""

from ferrule.agents import MultiStepAgent

__all__ = ["MultiStepAgent"]

"""Checks of an engine against a real model. They need pytest."""

import pytest

pytest.register_assert_rewrite(f"{__name__}._engines")

from ._engines import MODEL_ID, EngineConformance, ask  # noqa: E402 - pytest must be told of the module first

__all__ = ["MODEL_ID", "EngineConformance", "ask"]

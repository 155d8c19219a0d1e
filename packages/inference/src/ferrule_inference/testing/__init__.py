"""Checks of an engine against a real model. They need pytest."""

import pytest

pytest.register_assert_rewrite(f"{__name__}._engines")  # which must come before the import

from ferrule_inference.testing._engines import MODEL_ID, EngineConformance, ask  # noqa: E402

__all__ = ["MODEL_ID", "EngineConformance", "ask"]

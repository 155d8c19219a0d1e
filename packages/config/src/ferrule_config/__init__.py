"""Describe an agent or a team in a YAML or JSON file."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_config._build import build_agent, load_agent
    from ferrule_config._read import read_config
    from ferrule_config._schema import json_schema

__all__ = ["build_agent", "json_schema", "load_agent", "read_config"]
__getattr__ = lazy_exports(
    __name__, {"build_agent": "._build", "load_agent": "._build", "read_config": "._read", "json_schema": "._schema"}
)

"""`MCPClient`, from ferrule-tools-mcp."""

from ferrule.registry._catalog import lazy_attributes

__all__: list[str] = []
__getattr__ = lazy_attributes(__name__)

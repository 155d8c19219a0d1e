"""OpenTelemetry traces of agents, under the GenAI conventions."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_otel.plugin import OpenTelemetryPlugin

__all__ = ["OpenTelemetryPlugin"]
__getattr__ = lazy_exports(__name__, {"OpenTelemetryPlugin": ".plugin"})

"""Offers the company's model and tools by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return {"acme": "acme_agents.gateway:gateway_model"}


@hookimpl
def register_tools() -> Factories:
    return {"orders": "acme_agents.orders:order_tools"}

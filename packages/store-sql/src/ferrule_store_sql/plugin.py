"""Offers the store by URL scheme."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_stores() -> Factories:
    return dict.fromkeys(["sqlite", "postgresql", "postgres"], "ferrule_store_sql:SQLStore")

"""Stored runs in SQLite or PostgreSQL."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_store_sql._store import SQLStore

__all__ = ["SQLStore"]
__getattr__ = lazy_exports(__name__, {"SQLStore": "._store"})

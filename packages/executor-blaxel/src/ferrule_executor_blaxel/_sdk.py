"""Imports Blaxel's SDK, and undoes what that does to the host's logging."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = [
    "BlaxelError",
    "CredentialsError",
    "SandboxCreateConfiguration",
    "SandboxUpdateNetwork",
    "SyncSandboxInstance",
    "settings",
]


@contextmanager
def _logging_kept() -> Iterator[None]:
    root = logging.getLogger()
    handlers = list(root.handlers)
    levels = {logger: logger.level for logger in (root, logging.getLogger("httpx"), logging.getLogger("urllib3"))}
    try:
        yield
    finally:
        for handler in set(root.handlers).difference(handlers):
            root.removeHandler(handler)
        for logger, level in levels.items():
            logger.setLevel(level)


with _logging_kept():
    from blaxel.core.authentication import CredentialsError
    from blaxel.core.common.settings import settings
    from blaxel.core.errors import BlaxelError
    from blaxel.core.sandbox import SandboxCreateConfiguration, SyncSandboxInstance
    from blaxel.core.sandbox.types import SandboxUpdateNetwork

"""Reaches a Ray cluster, or starts one that keeps to this machine."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import install_hint

OBJECT_STORE_BYTES = 100 << 20
CONNECT_SECONDS = 10

_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this is what makes Ray listen on loopback only
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # workers still see the machine's GPUs
}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def require_ray() -> None:
    if find_spec("ray") is None:
        raise MissingPluginError(f"Ray is not installed: {install_hint('ray')}.")


@contextmanager
def cluster(address: str | None, cpus: int) -> Iterator[None]:
    """Afterwards, Ray is as it was: a connection that the program already had is used, and left open."""
    import ray

    if ray.is_initialized():
        if address is not None:
            raise ConfigurationError("This program is already connected to Ray: leave out the address.")
        yield
        return
    with ExitStack() as undo:
        if address is None:
            _start_locally(cpus, undo)
        else:
            undo.callback(ray.shutdown)
            _connect(address)
        yield


def _start_locally(cpus: int, undo: ExitStack) -> None:
    import ray

    for name, value in _LOCAL_ENVIRONMENT.items():
        undo.callback(_set_variable, name, os.environ.get(name))
        _set_variable(name, value)
    undo.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))  # it was read on import
    # The folder holds sockets, whose paths must be short.
    short = "/tmp" if os.path.isdir("/tmp") else None
    directory = undo.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir=short, ignore_cleanup_errors=True))
    undo.callback(ray.shutdown)
    # Even with the dashboard and usage statistics off, this server asks the clouds' metadata addresses where it runs,
    # and Ray has no option to leave it out. Should the method be renamed, `patch` raises.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=0,
            resources={"TPU": 0},  # describing a TPU also asks a metadata address
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            _temp_dir=directory,
            **_QUIET,
        )


def _connect(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.hostname or parts.port is None:
                raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto")
            socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
        ray.init(address, **_QUIET)
    except (OSError, ValueError, ImportError) as error:
        raise ConfigurationError(f"Ray cannot be reached at {address} ({error}): check the address.") from error


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value

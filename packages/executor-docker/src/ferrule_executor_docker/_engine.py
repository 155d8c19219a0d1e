"""What kind of engine runs the containers."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

from ferrule.errors import ExecutorError
from ferrule_executor_docker._container import ENGINE_ERRORS, connect, reason

_LIMITS = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "processes"}


@dataclass(frozen=True)
class Engine:
    """What a container engine reports about itself.

    Attributes:
        system: That of its containers: "linux" or "windows".
        unlimited: What it cannot limit, of "memory", "CPU" and "processes".
    """

    name: str
    version: str
    system: str
    is_rootless: bool
    unlimited: tuple[str, ...]

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> Self:
        """Docker names rootless among its security options. Podman has a field for it, which Docker lacks."""
        is_rootless = bool(info.get("Rootless")) or "name=rootless" in (info.get("SecurityOptions") or ())
        lacks_cgroups = is_rootless and info.get("CgroupVersion") == "1"  # Podman claims the limits even then
        unlimited = tuple(limit for key, limit in _LIMITS.items() if lacks_cgroups or not info.get(key))
        name = "Podman" if "Rootless" in info else "Docker"
        return cls(name, info["ServerVersion"], info["OSType"], is_rootless, unlimited)


def describe_engine() -> Engine:
    """The engine that `DockerExecutor` would use. Raises `ExecutorError` if it cannot be reached."""
    with closing(connect()) as client:
        try:
            return Engine.from_info(client.info())
        except ENGINE_ERRORS as error:
            raise ExecutorError(f"Docker did not describe itself ({reason(error)}): restart it.") from error

"""Runs an agent's code in a hardened Docker container."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_executor_docker._engine import Engine, describe_engine
    from ferrule_executor_docker._executor import DockerExecutor

__all__ = ["DockerExecutor", "Engine", "describe_engine"]
__getattr__ = lazy_exports(
    __name__, {"DockerExecutor": "._executor", "Engine": "._engine", "describe_engine": "._engine"}
)

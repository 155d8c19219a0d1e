"""What the engine is asked for: a hardened container, and the user's changes to it."""

from typing import TYPE_CHECKING, Any

from docker.models.containers import RUN_CREATE_KWARGS, RUN_HOST_CONFIG_KWARGS
from docker.types import LogConfig

from ferrule.errors import ConfigurationError
from ferrule_executor_docker._container import LABEL
from ferrule_executor_docker._engine import Engine
from ferrule_executor_docker._grants import Grants
from ferrule_sandbox import WORKER_ENV, worker_command
from ferrule_sandbox.provisioning import checked_options

if TYPE_CHECKING:
    from ferrule_executor_docker._executor import DockerExecutor

_CPU_PERIOD = 100_000
_SPARE_MB = 64
_SPARE_PROCESSES = 16

_KNOWN = {*RUN_CREATE_KWARGS, *RUN_HOST_CONFIG_KWARGS, "network", "networking_config", "ports", "volumes"}
_IGNORED = {"auto_remove", "detach", "remove", "stderr", "stdin_open", "stdout", "stream", "tty"}
_RESERVED = {"command", "entrypoint", "image", "restart_policy", "version"}
_HARMLESS = {"cpu_shares", "cpuset_cpus", "environment", "hostname", "labels", "name", "platform", "runtime"}
_LIMITS = {"cpu_period", "cpu_quota", "mem_limit", "memswap_limit", "nano_cpus", "pids_limit", "shm_size"}
_CLOSED: tuple[object, ...] = (None, "none", {})
_ADDED_TO = ("environment", "labels", "mounts", "security_opt", "tmpfs")
# The engine refuses some of Ferrule's settings beside these.
_DISPLACES = {"mem_limit": ["memswap_limit"], "nano_cpus": ["cpu_period", "cpu_quota"], "network": ["network_mode"]}


def container_settings(executor: "DockerExecutor", grants: Grants, engine: Engine) -> dict[str, Any]:
    """Keywords for `containers.create`."""
    overrides = executor.container_run_kwargs
    # The worker keeps the limits itself, and says which was passed; the engine's stand behind them. They leave room
    # for the copy that undoes a killed block, and for the scratch folder, which is held in memory.
    memory = f"{2 * executor.memory_mb + executor.disk_mb + _SPARE_MB}m"
    scratch = "/scratch" if grants.covers("/tmp") else "/tmp"
    settings: dict[str, Any] = {
        "entrypoint": worker_command(executor.python),
        "environment": {**WORKER_ENV, "TMPDIR": scratch},
        "labels": {LABEL: ""},
        "stdin_open": True,  # the engine closes it when the host dies, which ends the worker
        "auto_remove": True,
        "log_config": LogConfig(type="none"),  # or all that crosses the wire would be written to the disk
        "healthcheck": {"test": ["NONE"]},
        "use_config_proxy": False,
        "network_mode": "default" if executor.network is True else "none",
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "read_only": True,
        "tmpfs": {scratch: f"rw,exec,nosuid,nodev,mode=1777,size={executor.disk_mb + _SPARE_MB}m"},
        "mounts": grants.mounts(engine),
        "mem_limit": memory,
        "memswap_limit": memory,
        "cpu_period": _CPU_PERIOD,
        "cpu_quota": round(executor.cpus * _CPU_PERIOD),
        "pids_limit": executor.max_processes + _SPARE_PROCESSES,
    }
    if "user" not in overrides:
        settings |= grants.identity(settings["entrypoint"], engine)
    for name in overrides:
        for displaced in _DISPLACES.get(name, ()):
            del settings[displaced]
    return settings | {name: _merged(name, settings.get(name), value) for name, value in overrides.items()}


def checked_overrides(options: object, require_confinement: bool) -> dict[str, Any]:
    given = checked_options("container_run_kwargs", options, _KNOWN | _IGNORED | _RESERVED)
    overrides = {name: value for name, value in given.items() if name not in _IGNORED and value is not None}
    for name, value in overrides.items():
        if name in _ADDED_TO and not isinstance(value, list | dict):
            raise ConfigurationError(f"container_run_kwargs[{name!r}] must be a list or a dict, as the SDK has it.")
        if name in _RESERVED:
            raise ConfigurationError(f"container_run_kwargs cannot set {name!r}, which starts the worker: remove it.")
        if require_confinement and name not in _HARMLESS | _LIMITS:
            raise ConfigurationError(
                f"container_run_kwargs[{name!r}] could weaken the container, which require_confinement forbids: "
                "remove it, and use read, write or network."
            )
    return overrides


def network_opener(overrides: dict[str, Any]) -> str | None:
    return next((name for name in ("network", "network_mode", "ports") if overrides.get(name) not in _CLOSED), None)


def _merged(name: str, ours: Any, theirs: Any) -> Any:
    if name not in _ADDED_TO:
        return theirs
    if isinstance(ours, dict):  # the SDK also takes a list of "NAME=value"
        return ours | (theirs if isinstance(theirs, dict) else dict(item.partition("=")[::2] for item in theirs))
    return [*ours, *theirs]

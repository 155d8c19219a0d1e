"""Checks where code can run."""

import sys
from collections.abc import Iterator
from typing import Any

from ferrule.registry import Registry, install_hint
from ferrule_plugins._doctor.finding import Finding


def check_sandbox() -> Iterator[Finding]:
    local = Registry("executor").resolve("local")
    yield from _confinement(local().check_confinement(), "The local executor")
    if sys.platform == "darwin":
        yield from _confinement(local(require_confinement=True).check_confinement(), "With require_confinement it")


def _confinement(report: Any, subject: str) -> Iterator[Finding]:
    for guarantee in report.enforced:
        yield Finding("ok", f"{subject} was seen to {guarantee}.")
    if report.gaps:
        seen = [f"{attempt} ({outcome})" for attempt, outcome in report.attempts.items() if outcome != "refused"]
        evidence = f" Not refused: {', '.join(seen)}." if seen else ""
        gaps = ", or ".join(report.gaps)
        yield Finding("problem", f"{subject} cannot {gaps}.{evidence}", f"To confine code, {report.remedy}.")


def check_docker() -> Iterator[Finding]:
    if "docker" not in Registry("executor"):
        yield Finding("note", f"The Docker executor is not installed. To use it, {install_hint('docker')}.")
        return
    from ferrule_executor_docker import describe_engine

    engine = describe_engine()
    yield Finding("ok", f"{engine.name} {engine.version} answers{', and is rootless' * engine.is_rootless}.")
    if engine.system != "linux":
        yield Finding("problem", f"It runs {engine.system} containers.", "Switch it to Linux containers.")
    elif engine.unlimited:
        text = f"It cannot limit {' or '.join(engine.unlimited)}, so only the worker's own limits hold."
        yield Finding("problem", text, "Boot with cgroup v2, and delegate its controllers to the engine's user.")

"""Finds, pulls and builds images. Each function returns an image's id."""

import io
import json
import sys
import threading
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

import docker
from docker.errors import ImageNotFound

from ferrule.errors import ExecutorError
from ferrule.utils import printable
from ferrule_executor_docker._container import ENGINE_ERRORS, reason

DEFAULT_IMAGE = f"python:{sys.version_info.major}.{sys.version_info.minor}-slim"
REPOSITORY = "ferrule-sandbox"

_making = threading.Lock()  # runs that start together wait for one pull or build


class _Failed(Exception):
    """The engine reports a failure in the middle of a response."""


_FAILURES: tuple[type[Exception], ...] = (*ENGINE_ERRORS, _Failed)


def find(client: docker.DockerClient, name: str) -> str | None:
    try:
        return _id_of(client, name)
    except ImageNotFound:
        return None


def pulled(client: docker.DockerClient, name: str) -> str:
    if found := find(client, name):
        return found
    with _making:
        if not find(client, name):
            _tell(f"Pulling the Docker image {name}, once.\n")
            try:
                _show_download(_checked(client.api.pull(name, stream=True, decode=True)))
            except _FAILURES as error:
                raise ExecutorError(
                    f"Docker has no image {name!r}, and cannot pull it: {reason(error)}. Check the name and the "
                    "connection, run `docker login`, or set image to one that `docker images` lists."
                ) from error
    return _id_of(client, name)


def built(client: docker.DockerClient, dockerfile: str, name: str | None, again: bool) -> str:
    dockerfile = dockerfile.removeprefix("\ufeff")
    return _build(client, dockerfile, name or _name_of(dockerfile), again, "Correct dockerfile_content.")


def with_packages(client: docker.DockerClient, base: str, install_command: list[str]) -> str:
    dockerfile = f"FROM {base}\nUSER 0\nRUN {json.dumps(install_command)}\n"
    fix = "Give pip's names for the imports in packages=[...], or use an image that has Python and those packages."
    return _build(client, dockerfile, _name_of(dockerfile), False, fix)


def _id_of(client: docker.DockerClient, name: str) -> str:
    return str(client.images.get(name).id)


def _name_of(dockerfile: str) -> str:
    return f"{REPOSITORY}:{sha256(dockerfile.encode()).hexdigest()[:16]}"


def _build(client: docker.DockerClient, dockerfile: str, name: str, again: bool, fix: str) -> str:
    if not again and (found := find(client, name)):
        return found
    with _making:
        if not (found := find(client, name)):
            _tell(f"Building the Docker image {name}, once.\n")
        if again or not found:
            said, source = "", io.BytesIO(dockerfile.encode())
            try:
                for event in _checked(client.api.build(fileobj=source, tag=name, rm=True, forcerm=True, decode=True)):
                    text = event.get("stream", "")
                    said = "" if text.startswith(("Step ", " ---> ")) else (said + text)[-1500:]
            except _FAILURES as error:
                output = printable(said.replace("\x1b[91m", "").replace("\x1b[0m", "").strip())
                raise ExecutorError(f"Docker could not build the image: {output or reason(error)}\n{fix}") from error
    return _id_of(client, name)


def _checked(events: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for event in events:
        if "error" in event:
            raise _Failed(event["error"])
        yield event


def _show_download(events: Iterable[dict[str, Any]]) -> None:
    """A line that is rewritten on a terminal; elsewhere, a line for each layer."""
    live, received, layers = sys.stderr.isatty(), {}, set()
    for event in events:
        status, layer = event.get("status"), event.get("id")
        if status == "Pulling fs layer":
            layers.add(layer)
        elif status == "Downloading":
            received[layer] = event["progressDetail"].get("current", 0)
        elif status == "Pull complete":
            layers.discard(layer)
        if status == "Pull complete" or (live and status == "Downloading"):
            line = f"{sum(received.values()) / 1e6:,.0f} MB received; layers to come: {len(layers)}"
            _tell(f"\r{line}\x1b[K" if live else f"{line}\n")
    if live:
        _tell("\n")


def _tell(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)

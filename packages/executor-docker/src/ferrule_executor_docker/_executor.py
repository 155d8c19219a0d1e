import logging
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import docker

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule_executor_docker import _images, _settings
from ferrule_executor_docker._container import ENGINE_ERRORS, connect, reason, run_attached
from ferrule_executor_docker._engine import Engine
from ferrule_executor_docker._grants import Grants
from ferrule_sandbox import WorkerStream
from ferrule_sandbox.description import describe_grants
from ferrule_sandbox.options import flag
from ferrule_sandbox.provisioning import PathName, ProvisionedExecutor, checked_options, checked_text

_log = logging.getLogger("ferrule.docker")


class DockerExecutor(ProvisionedExecutor):
    """Runs code in a container that has no network, no capabilities and a read-only root, as a user who is not root.

    `host` and `port` are accepted and unused: no port is opened, and `DOCKER_HOST` chooses the engine.

    Args:
        image: Any image that has Python 3.9 or later. It is pulled if it is missing. By default, the official slim
            image of this Python's version.
        dockerfile_content: Builds the image instead, under `image_name` if that is given.
        image_name: Without `dockerfile_content`, an image to use if the engine has it. It is never pulled.
        build_new_image: If false, `dockerfile_content` is built only when there is no image of that name.
        container_run_kwargs: Options for the SDK's `containers.run`, which take the place of Ferrule's.
        read: Host files and directories that code may read, at their own paths.
        write: Those that it may also change.
        cpus: The most cores that code may keep busy.
    """

    confined = uses_proxy = True
    file_access = ("read", "files", "send")

    def __init__(
        self,
        additional_imports: Iterable[str] | None = None,
        logger: object = None,
        allow_pickle: bool = False,
        host: str | None = None,
        port: int | None = None,
        image_name: str | None = None,
        build_new_image: bool = True,
        container_run_kwargs: Mapping[str, Any] | None = None,
        dockerfile_content: str | None = None,
        *,
        image: str | None = None,
        read: Iterable[PathName] | None = None,
        write: Iterable[PathName] | None = None,
        cpus: float = 2,
        **options: Any,
    ) -> None:
        options = checked_options(type(self).__name__, options, self.option_names())
        super().__init__(additional_imports, logger, allow_pickle, **options)
        if image is not None and (image_name is not None or dockerfile_content is not None):
            raise ConfigurationError("image cannot be combined with image_name or dockerfile_content: keep one.")
        if not isinstance(dockerfile_content, str | None):
            raise ConfigurationError(f"dockerfile_content must be a Dockerfile's text, not {dockerfile_content!r}.")
        if isinstance(cpus, bool) or not isinstance(cpus, int | float) or not 0.01 <= cpus <= 4096:
            raise ConfigurationError(f"cpus must be a number from 0.01 to 4096, not {cpus!r}.")
        self.image = None if image is None else checked_text("image", image)
        self.image_name = None if image_name is None else checked_text("image_name", image_name)
        self.build_new_image = flag("build_new_image", build_new_image)
        self.dockerfile_content = dockerfile_content
        self.cpus = cpus
        self._grants = Grants(read, write)
        self.container_run_kwargs = _settings.checked_overrides(container_run_kwargs, self.require_confinement)
        if opener := _settings.network_opener(self.container_run_kwargs):
            self.open_network_for(f"container_run_kwargs[{opener!r}]", was_chosen="network" in options)

    def describe_files(self) -> str:
        read, write = map(str, self._grants.read), map(str, self._grants.write)
        return f"{super().describe_files()} {describe_grants(read, write)}".strip()

    def grant_read(self, paths: Iterable[str]) -> None:
        grants = self._grants
        self._grants = Grants([*grants.read, *self.ungranted_paths(paths, list(map(str, grants.read)))], grants.write)

    def worker_settings(self) -> dict[str, Any]:
        mounted = {"read": self._grants.targets(writable=False), "write": self._grants.targets(writable=True)}
        return super().worker_settings() | mounted

    def start_worker(self) -> WorkerStream:
        client = connect()
        try:
            settings = _settings.container_settings(self, self._grants, Engine.from_info(client.info()))
            return run_attached(client, self._image_id(client), settings)
        except BaseException as error:
            client.close()
            if isinstance(error, ENGINE_ERRORS):
                raise ExecutorError(self._explain(reason(error))) from error
            raise

    def _image_id(self, client: docker.DockerClient) -> str:
        base = self._base_image_id(client)
        command = self.install_command()
        return _images.with_packages(client, base, command) if command else base

    def _base_image_id(self, client: docker.DockerClient) -> str:
        if self.dockerfile_content is not None:
            return _images.built(client, self.dockerfile_content, self.image_name, again=self.build_new_image)
        if self.image_name:
            if found := _images.find(client, self.image_name):
                return found
            _log.warning("Docker has no image %r, so %s is used.", self.image_name, _images.DEFAULT_IMAGE)
        return _images.pulled(client, self.image or _images.DEFAULT_IMAGE)

    def _explain(self, problem: str) -> str:
        if f'exec: "{self.python}"' in problem:
            return (
                f"The Docker image has no {shlex.quote(self.python)} that can be run: choose one with Python 3.9 or "
                f"later, such as {_images.DEFAULT_IMAGE}, or set python= to its path."
            )
        report = f"Docker could not start the container: {problem}."
        if "bind source path" in problem:
            return f"{report} read and write need an engine that shares this machine's files: use files=[...] instead."
        return report

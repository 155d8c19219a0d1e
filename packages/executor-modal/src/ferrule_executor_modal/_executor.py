import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import modal
from modal import exception
from modal.io_streams import StreamWriter
from modal.stream_type import StreamType

from ferrule.errors import ConfigurationError
from ferrule_sandbox.cloud import CloudExecutor, Process, Rental, Terms
from ferrule_sandbox.network import HostRule
from ferrule_sandbox.provisioning import checked_text

LONGEST_LIFE_SECONDS = 24 * 3600

# Modal cannot extend a life, but it ends a sandbox whose main process exits. This one exits when the host falls silent.
_WATCHDOG = 'while timeout "$0" sh -c "read renewal"; do :; done'


class ModalRental(Rental):
    vendor = "Modal"
    key_variables = ("MODAL_TOKEN_SECRET", "MODAL_ACCESS_TOKEN")

    def __init__(self, terms: Terms, app_name: str) -> None:
        super().__init__(terms)
        self._app_name = app_name

    def create(self) -> None:
        terms, options = self.terms, dict(self.terms.create_kwargs)
        image = options.get("image") or modal.Image.debian_slim()
        if isinstance(image, str):
            image = modal.Image.from_registry(image)
        options.update(
            app=options.get("app")
            or modal.App.lookup(self._app_name, client=options.get("client"), create_if_missing=True),
            image=image.run_commands(terms.install) if terms.install else image,
            timeout=options.get("timeout") or LONGEST_LIFE_SECONDS,
            block_network=not (terms.network or terms.allowed),
        )
        if terms.allowed:
            options["outbound_policy"] = _only(terms.allowed)
        self._sandbox = modal.Sandbox.create("sh", "-c", _WATCHDOG, str(terms.lease_seconds), **options)

    def install(self, command: str, run_to_end: Callable[[str], None]) -> None:
        """The packages are a layer of the image, which Modal builds once."""

    def run(self, command: str) -> Process:
        process = self._sandbox.exec("sh", "-c", command, text=False, stderr=StreamType.DEVNULL)
        return Process(process.stdout, partial(_send, process.stdin), process.wait)

    def renew(self) -> None:
        _send(self._sandbox.stdin, b"\n")

    def delete(self) -> None:
        try:
            with suppress(exception.NotFoundError):
                self._sandbox.terminate()
        finally:
            self._sandbox.detach()

    def advice(self, error: Exception) -> str:
        if isinstance(error, exception.AuthError | exception.PermissionDeniedError):
            return "Run `modal token new`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET."
        if isinstance(error, exception.ResourceExhaustedError):
            return "The workspace's quota is used up: end other sandboxes, wait, or raise the quota."
        if isinstance(error, exception.ImageBuildError):
            return "Set image to one that exists and has Python, and give pip's names for imports in packages=[...]."
        if isinstance(error, exception.ConnectionError | exception.ServiceError | OSError):
            return "Check the connection to Modal, and try again."
        return ""


class ModalExecutor(CloudExecutor):
    """Runs code in a Modal sandbox. `create_kwargs` and further keywords go to `modal.Sandbox.create`.

    `image` is a `modal.Image`, or a name in a registry. `port` is accepted and unused: no port is opened.
    """

    sdk_options = frozenset(inspect.signature(modal.Sandbox.create).parameters) - {"args"}
    network_options = frozenset(name for name in sdk_options if name.endswith(("_allowlist", "_ports", "_policy")))
    enforceable = "names, for TLS on port 443, and addresses without a port"

    def __init__(
        self,
        additional_imports: Iterable[str] | None = None,
        logger: object = None,
        allow_pickle: bool = False,
        app_name: str = "ferrule-executor",
        port: int | None = None,
        create_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.app_name = checked_text("app_name", app_name)
        super().__init__(additional_imports, logger, allow_pickle, create_kwargs=create_kwargs, **options)
        if not isinstance(image := self.create_kwargs.get("image"), modal.Image | str | None):
            raise ConfigurationError(f"image must be a modal.Image or a name in a registry, not {image!r}.")

    def can_enforce(self, rule: HostRule) -> bool:
        return rule.port is None or (rule.port == 443 and isinstance(rule.hosts, str))

    def network_opener(self) -> str | None:
        return "block_network" if self.create_kwargs.get("block_network") is False else super().network_opener()

    def rental(self, terms: Terms) -> Rental:
        return ModalRental(terms, self.app_name)


def _only(allowed: Iterable[HostRule]) -> modal.OutboundPolicy:
    routes = [
        modal.OutboundRoute.tls(domains=[rule.hosts])
        if isinstance(rule.hosts, str)
        else modal.OutboundRoute.ip(cidrs=[str(rule.hosts)])
        for rule in allowed
    ]
    return modal.OutboundPolicy(routes=[*routes, modal.OutboundRoute.any().block()])


def _send(stdin: StreamWriter, data: bytes) -> None:
    stdin.write(data)
    stdin.drain()

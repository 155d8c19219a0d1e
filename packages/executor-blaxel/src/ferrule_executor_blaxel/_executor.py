import inspect
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from secrets import token_hex
from typing import Any

import httpx

from ferrule_executor_blaxel._process import BlaxelProcess
from ferrule_executor_blaxel._sdk import (
    BlaxelError,
    CredentialsError,
    SandboxCreateConfiguration,
    SandboxUpdateNetwork,
    SyncSandboxInstance,
)
from ferrule_sandbox.cloud import CloudExecutor, Process, Rental, Terms
from ferrule_sandbox.network import HostRule
from ferrule_sandbox.provisioning import checked_text

SHORTEST_TTL_SECONDS = 300

_PACKAGE_INDEX = ["pypi.org", "files.pythonhosted.org"]
_NOWHERE = ["nowhere.invalid"]  # an empty list would set no rule
_QUOTA_CODES = ("QUOTA_EXCEEDED", "USAGE_LIMIT_EXCEEDED")
_IMAGE_CODES = ("INVALID_IMAGE", "IMAGE_NOT_FOUND")


class BlaxelRental(Rental):
    vendor = "Blaxel"
    key_variables = ("BL_API_KEY", "BL_CLIENT_CREDENTIALS")
    max_write = 256 << 10

    def create(self) -> None:
        options = dict(self.terms.create_kwargs)
        # Runs may overlap, and a deleted sandbox holds its name for a while.
        self._name = options["name"] = f"{options['name']}-{token_hex(6)}"
        self._born = time.time()
        self._has_fixed_life = bool(options.get("ttl") or options.get("expires"))
        if not self._has_fixed_life:
            options["ttl"] = self._ttl()
        if not self.terms.network:
            options["network"] = _only(_PACKAGE_INDEX if self.terms.install else self._domains())
        try:
            self._sandbox = SyncSandboxInstance.create(options)
        except BaseException as error:
            if not _was_refused(error):  # it may have been made, though the answer never came
                with suppress(Exception):
                    _delete(self._name)
            raise
        self._client = self._sandbox.process.get_client()

    def install(self, command: str, run_to_end: Callable[[str], None]) -> None:
        run_to_end(command)
        if not self.terms.network:
            SyncSandboxInstance.update_network(self._name, SandboxUpdateNetwork(_only(self._domains())))

    def run(self, command: str) -> Process:
        process = BlaxelProcess(self._sandbox, self._client, command)
        return Process(process.output(), process.write, process.exit_code)

    def renew(self) -> None:
        if not self._has_fixed_life:
            SyncSandboxInstance.update_ttl(self._name, self._ttl())

    def delete(self) -> None:
        try:
            _delete(self._name)
        except BlaxelError as error:
            if error.status != 404:
                raise
        finally:
            self._client.close()

    def advice(self, error: Exception) -> str:
        status, code = getattr(error, "status", None), getattr(error, "code", None)
        if code in _QUOTA_CODES or status == 429:
            return "The workspace's quota is used up: delete other sandboxes, wait, or raise the quota."
        if isinstance(error, CredentialsError) or status in (401, 403):
            return "Set BL_API_KEY and BL_WORKSPACE before Python starts, or run `bl login`."
        if code in _IMAGE_CODES:
            return "Set image to one that this workspace can use."
        return "Check the connection to Blaxel, and try again." if isinstance(error, httpx.TransportError) else ""

    def _domains(self) -> list[str]:
        return list(map(str, self.terms.allowed)) or _NOWHERE

    def _ttl(self) -> str:
        """Blaxel counts from creation."""
        return f"{math.ceil(time.time() - self._born) + max(self.terms.lease_seconds, SHORTEST_TTL_SECONDS)}s"


class BlaxelExecutor(CloudExecutor):
    """Runs code in a Blaxel sandbox. Further keywords, such as `labels`, go to `SandboxCreateConfiguration`.

    Args:
        sandbox_name: How the sandbox's name begins; a random ending is added.
        memory: The sandbox's memory, in MB.
        ttl: A fixed life, such as "2h", which is never extended.
    """

    sdk_options = frozenset(inspect.signature(SandboxCreateConfiguration).parameters)
    network_options = frozenset({"network"})
    enforceable = "names without a port"

    def __init__(
        self,
        additional_imports: Iterable[str] | None = None,
        logger: object = None,
        allow_pickle: bool = False,
        sandbox_name: str | None = None,
        image: str = "blaxel/py-app:latest",
        memory: int = 4096,
        ttl: str | None = None,
        region: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(additional_imports, logger, allow_pickle, **options)
        name = checked_text("sandbox_name", sandbox_name or "ferrule")
        named = {"name": name, "image": checked_text("image", image), "memory": memory, "ttl": ttl, "region": region}
        self.create_kwargs = named | self.create_kwargs

    def can_enforce(self, rule: HostRule) -> bool:
        return rule.port is None and isinstance(rule.hosts, str)

    def rental(self, terms: Terms) -> Rental:
        return BlaxelRental(terms)


def _delete(name: str) -> None:
    SyncSandboxInstance.delete(name)  # type: ignore[attr-defined]  # the SDK adds it to the class afterwards


def _only(domains: list[str]) -> dict[str, Any]:
    """Blaxel has no switch for the network, so all traffic is forced through its proxy, which lets these pass."""
    return {"firewall": {"rulesets": ["proxy"]}, "proxy": {"allowedDomains": domains}}


def _was_refused(error: BaseException) -> bool:
    status = error.status if isinstance(error, BlaxelError) else None
    return isinstance(error, CredentialsError | httpx.ConnectError) or (status is not None and 400 <= status < 408)

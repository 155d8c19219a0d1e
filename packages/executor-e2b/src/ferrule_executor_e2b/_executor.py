import inspect
from collections.abc import Callable
from functools import partial
from ipaddress import IPv6Network
from typing import Any

import e2b
from e2b_code_interpreter import Sandbox  # type: ignore[import-untyped]

from ferrule_sandbox.cloud import CloudExecutor, Process, Rental, Terms
from ferrule_sandbox.network import HostRule


class E2BRental(Rental):
    vendor = "E2B"
    key_variables = ("E2B_API_KEY",)

    def create(self) -> None:
        terms = self.terms
        is_open = terms.network or bool(terms.install)
        self._sandbox: e2b.Sandbox = Sandbox.create(
            **{
                **terms.create_kwargs,
                "timeout": terms.create_kwargs.get("timeout") or terms.lease_seconds,
                "allow_internet_access": is_open or bool(terms.allowed),
                **({"network": self._rules()} if terms.allowed and not is_open else {}),
            }
        )

    def install(self, command: str, run_to_end: Callable[[str], None]) -> None:
        run_to_end(command)
        if not self.terms.network:
            self._sandbox.update_network(self._rules() if self.terms.allowed else {"allow_internet_access": False})

    def run(self, command: str) -> Process:
        # Any other timeout cuts the stream, and by default the handle keeps all that passes through it.
        handle = self._sandbox.commands.run(command, background=True, stdin=True, timeout=0, retain_output=False)
        return Process((stdout for stdout, _, _ in handle if stdout), handle.send_stdin, partial(_exit_code, handle))

    def renew(self) -> None:
        if not self.terms.create_kwargs.get("timeout"):
            self._sandbox.set_timeout(self.terms.lease_seconds)

    def delete(self) -> None:
        self._sandbox.kill()

    def advice(self, error: Exception) -> str:
        if isinstance(error, e2b.AuthenticationException):
            return "Set E2B_API_KEY, or pass api_key, to a key from the E2B dashboard."
        if isinstance(error, e2b.RateLimitException):
            return "The account's quota is used up: end other sandboxes, wait, or raise the quota."
        if isinstance(error, e2b.TemplateException) or getattr(error, "status_code", None) == 404:
            return "Set template to one that this account can use."
        return "" if isinstance(error, e2b.SandboxException) else "Check the connection to E2B, and try again."

    def _rules(self) -> Any:
        """Without the denial, E2B would allow everything else too."""
        return {"allow_out": list(map(str, self.terms.allowed)), "deny_out": [e2b.ALL_TRAFFIC]}


class E2BExecutor(CloudExecutor):
    """Runs code in an E2B sandbox. Further keywords, such as `template` and `api_key`, go to `Sandbox.create`.

    `timeout` gives the sandbox a fixed life, which is never extended.
    """

    sdk_options = frozenset({*inspect.signature(Sandbox.create).parameters, *e2b.ApiParams.__annotations__} - {"opts"})
    network_options = frozenset({"allow_internet_access", "network", "mcp"})
    enforceable = "names and IPv4 addresses, without a port"

    def can_enforce(self, rule: HostRule) -> bool:
        return rule.port is None and not isinstance(rule.hosts, IPv6Network)

    def rental(self, terms: Terms) -> Rental:
        return E2BRental(terms)


def _exit_code(handle: "e2b.CommandHandle[None]") -> int:
    try:
        return handle.wait().exit_code
    except e2b.CommandExitException as failure:
        return failure.exit_code

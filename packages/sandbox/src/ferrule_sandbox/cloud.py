"""The base of executors that rent a sandbox from a cloud. A vendor's package supplies a `Rental`."""

import os
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.utils import is_secret_name, printable, redact, truncate_content
from ferrule_sandbox._bundle import WORKER_ENV, worker_command
from ferrule_sandbox._lease import Lease, LeasedStream
from ferrule_sandbox._streams import WorkerStream
from ferrule_sandbox.network import HostRule, is_public
from ferrule_sandbox.options import seconds, whole_number
from ferrule_sandbox.provisioning import ProvisionedExecutor, checked_options

__all__ = ["CloudExecutor", "Process", "Rental", "Terms"]

_INSTALL_SECONDS = 1800
_KILLED = (137, -9)


@dataclass(frozen=True)
class Terms:
    """What is asked of the vendor.

    Attributes:
        lease_seconds: How long the sandbox may live after it is created or renewed.
        network: False if the network must be off, but for what is `allowed`, by the time that the worker starts.
        install: A shell command that needs the network and must succeed before the worker starts, or None.
        create_kwargs: The user's options for the SDK.
        allowed: The allow-list, each of whose rules the executor `can_enforce`.
    """

    lease_seconds: int
    network: bool
    install: str | None
    create_kwargs: Mapping[str, Any]
    allowed: tuple[HostRule, ...] = ()


@dataclass(frozen=True)
class Process:
    """A running command: its stdout, cut anywhere; its stdin; and, after the output, its status."""

    output: Iterable[bytes | str]
    write: Callable[[bytes], object]
    exit_code: Callable[[], int | None]


class Rental(ABC):
    """One sandbox, through its vendor's SDK. The methods let the SDK's errors pass, and `advice` explains them.

    `renew` and `delete` are called on another thread than the rest.
    """

    vendor: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]] = ()
    max_write: ClassVar[int] = 1 << 20

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    @abstractmethod
    def create(self) -> None:
        """Create the sandbox, with a finite life. If this fails, nothing may be left of it."""

    @abstractmethod
    def run(self, command: str) -> Process:
        """Start a shell command, with no time limit."""

    @abstractmethod
    def renew(self) -> None:
        """Let the sandbox live for `terms.lease_seconds` from now."""

    @abstractmethod
    def delete(self) -> None:
        """Delete the sandbox. It is no error if it has already gone."""

    @abstractmethod
    def advice(self, error: Exception) -> str:
        """A sentence that tells the user how to fix this; empty if it is not known."""

    def install(self, command: str, run_to_end: Callable[[str], None]) -> None:
        """Override this to cut the network afterwards, or to do nothing if the image was built with the command."""
        run_to_end(command)

    def lost(self, error: Exception) -> ConnectionError:
        """The error that ends a stream."""
        return ConnectionError(f"{self.vendor} reports: {self.describe(error)}")

    def describe(self, error: Exception) -> str:
        """The error's text, without keys, which servers like to quote."""
        text = str(error) or type(error).__name__
        given = [value for name, value in self.terms.create_kwargs.items() if is_secret_name(name)]
        known = [secret for secret in (*given, *map(os.environ.get, self.key_variables)) if isinstance(secret, str)]
        text = redact(text, known, mask="***")
        return printable(truncate_content(text.strip(), 2000)).rstrip(".")


class CloudExecutor(ProvisionedExecutor):
    """Holds a sandbox on a short lease, which it renews for as long as the sandbox is in use.

    Args:
        lease_seconds: The longest that a sandbox outlives a host that has died.
        idle_seconds: A sandbox that has not been used for this long is deleted; the next block gets a new one, with
            the state restored. None keeps it until `cleanup()`.
        create_kwargs: Options for the SDK. Keywords that Ferrule does not know are added to them.
    """

    sdk_options: ClassVar[frozenset[str]]
    network_options: ClassVar[frozenset[str]]  # those that open the network, in part or whole
    enforceable: ClassVar[str] = "no list of hosts"  # in words, what `can_enforce` accepts
    confined = True
    renewals_per_lease = 3

    def __init__(
        self,
        additional_imports: Iterable[str] | None = None,
        logger: object = None,
        allow_pickle: bool = False,
        *,
        lease_seconds: int = 300,
        idle_seconds: float | None = 3600,
        create_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        name, own = type(self).__name__, self.option_names()
        for option in ("read", "write"):
            if options.pop(option, None):
                raise ConfigurationError(
                    f"{name} runs on another machine, which cannot {option} this one's directories: send files with "
                    "files=[...], and get them back as a final answer or with fetch_file."
                )
        self.lease_seconds = whole_number("lease_seconds", lease_seconds, 1, 3600)
        self.idle_seconds = seconds("idle_seconds", idle_seconds)
        self.create_kwargs = checked_options("create_kwargs", create_kwargs, self.sdk_options)
        for option, value in checked_options(name, options, own | self.sdk_options).items():
            has_rules = option == "network" and isinstance(value, Mapping)  # Ferrule's own is never a mapping
            if option in self.sdk_options and (option not in own or has_rules):
                self.create_kwargs[option] = options.pop(option)
        super().__init__(additional_imports, logger, allow_pickle, **options)
        if opener := self.network_opener():
            self.open_network_for(opener, was_chosen="network" in options)

    def rental(self, terms: Terms) -> Rental:
        """A sandbox that has yet to be created. It must not refer to this executor."""
        raise NotImplementedError(f"{type(self).__name__} must implement rental.")

    def can_enforce(self, rule: HostRule) -> bool:
        """Whether the vendor has a rule that allows no more than this one. If so, the rental must set it."""
        return False

    def check_allow_list(self, hosts: list[str]) -> None:
        name = type(self).__name__
        for rule in map(HostRule.parse, hosts):
            if rule.hosts == "*" or not self.can_enforce(rule):
                raise ConfigurationError(
                    f"{name} cannot enforce {str(rule)!r} in network, since its vendor's rules take "
                    f'{self.enforceable}: change the entry, or use the executor "local" or "docker".'
                )
            if not ("." in rule.hosts if isinstance(rule.hosts, str) else is_public(rule.hosts.network_address)):
                raise ConfigurationError(
                    f"{name} runs on another machine, where {str(rule)!r} would mean the vendor's own network: list "
                    'public hosts, or use the executor "local" or "docker".'
                )

    def network_opener(self) -> str | None:
        """The name of an SDK option by which the user has set rules for the network, if there is one."""
        given = (name for name, value in self.create_kwargs.items() if value is not None and value is not False)
        return next((name for name in given if name in self.network_options), None)

    def start_worker(self) -> WorkerStream:
        install = self.install_command()
        command = self._shell(install) if install else None
        allowed = tuple(map(HostRule.parse, self.network)) if isinstance(self.network, list) else ()
        rental = self.rental(Terms(self.lease_seconds, self.network is True, command, self.create_kwargs, allowed))
        try:
            return self._start(rental)
        except ExecutorError:
            raise
        except Exception as error:
            problem = f"{rental.vendor} could not start a sandbox: {rental.describe(error)}. {rental.advice(error)}"
            # A traceback would show the cause's text as it is.
            raise ExecutorError(problem.strip()) from (None if "***" in problem else error)

    def _start(self, rental: Rental) -> WorkerStream:
        rental.create()
        lease = Lease(rental, self.lease_seconds / self.renewals_per_lease, self.idle_seconds)
        try:
            if rental.terms.install:
                rental.install(rental.terms.install, lambda command: _install(rental, lease, command))
            variables = [f"{name}={value}" for name, value in WORKER_ENV.items()]
            worker = rental.run(self._shell(["env", *variables, *worker_command(self.python)]))
            return LeasedStream(lease, _output(rental, worker), worker.write)
        except BaseException:
            lease.end()
            raise

    def _shell(self, command: list[str]) -> str:
        lacking = f"its image has no {self.python}: choose one with Python 3.9 or later, or set python= to its path"
        refusal = shlex.join(["printf", r"%s\n", lacking])
        check = f"command -v {shlex.quote(self.python)} >/dev/null || {{ {refusal}; exit 127; }}"
        return f"{check}; echo; exec {shlex.join(command)} 2>&1"  # `echo` ends the last line of a login banner


def _output(rental: Rental, process: Process) -> Iterator[bytes | str]:
    """The output, then an error that says why it has ended, if there is something to say."""
    try:
        yield from process.output
        code = process.exit_code()
    except Exception as error:
        raise rental.lost(error) from None
    if code in _KILLED:
        raise ConnectionError(
            "it was killed, as happens when memory runs out. Use less, or ask for a larger sandbox than memory_mb"
        )


def _install(rental: Rental, lease: Lease, command: str) -> None:
    process, said, deadline = rental.run(command), b"", time.monotonic() + _INSTALL_SECONDS
    stream = LeasedStream(lease, process.output, process.write)
    while (chunk := stream.read(1)) != b"":
        said = (said + (chunk or b""))[-1500:]
        if time.monotonic() > deadline:
            stream.close()
            raise ExecutorError(f"Packages took over {_INSTALL_SECONDS} s to install: use an image that has them.")
    if process.exit_code():
        reason = printable(said.decode(errors="replace").strip()).rstrip(".")
        raise ExecutorError(
            f"Packages could not be installed in the {rental.vendor} sandbox: {reason}.\n"
            "Give pip's names for them in packages=[...], or use an image that has them."
        )

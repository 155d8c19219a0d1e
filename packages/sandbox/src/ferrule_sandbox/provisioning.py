"""What a container or a cloud sandbox is given before the first block: packages and files."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError
from ferrule.executors import Execution, ReplayLog
from ferrule.registry import keywords_of
from ferrule.utils import did_you_mean
from ferrule_sandbox._remote import RemotePythonExecutor
from ferrule_sandbox.description import describe_libraries
from ferrule_sandbox.options import as_list, requirements

__all__ = [
    "MAX_FILES",
    "PathName",
    "ProvisionedExecutor",
    "checked_options",
    "checked_text",
    "existing_paths",
]

PathName: TypeAlias = str | os.PathLike[str]

MAX_FILES = 1000

# One line, to fit a Dockerfile's RUN. An argument is MODULE:REQUIREMENT; one without a module is always wanted.
_INSTALLER = (
    "import importlib.util, subprocess, sys; "
    "pairs = [argument.partition(':')[::2] for argument in sys.argv[1:]]; "
    "wanted = [package for module, package in pairs if not (module and importlib.util.find_spec(module))]; "
    "pip = [sys.executable, '-m', 'pip', 'install', '--quiet', '--no-input', '--no-cache-dir', '--']; "
    "sys.exit(subprocess.call(pip + wanted) if wanted else 0)"
)
_PIP_ENV = ["PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_ROOT_USER_ACTION=ignore"]


class ProvisionedExecutor(RemotePythonExecutor):
    """A remote executor whose `start_worker` runs `install_command()` first, or builds it into the image.

    Args:
        packages: pip requirements to install. By default, those of the authorized imports that the image lacks.
        files: Host files and directories to copy into the working directory, under their own names.
        python: The interpreter's name or path in the sandbox.
    """

    file_access: ClassVar[Collection[str]] = ("files", "send")

    def __init__(
        self,
        additional_imports: Iterable[str] | None = None,
        logger: object = None,
        allow_pickle: bool = False,
        *,
        packages: Iterable[str] | None = None,
        files: Iterable[PathName] | None = None,
        python: str = "python3",
        **options: Any,
    ) -> None:
        self.packages = None if packages is None else requirements(packages)
        self.files = existing_paths("files", files)
        self.python = checked_text("python", python)
        super().__init__(additional_imports, logger, allow_pickle, **options)

    @classmethod
    def option_names(cls) -> set[str]:
        """Every keyword that a constructor of this class or of its bases names."""
        return keywords_of(cls)[0]

    def install_command(self) -> list[str] | None:
        """Installs the packages when it is run in the sandbox, or None if there are none. It is the same each time."""
        if self.packages is not None:
            wanted = [f":{package}" for package in self.packages]
        else:
            modules = sorted({name.partition(".")[0] for name in self.additional_imports})
            wanted = [f"{module}:{package}" for module in modules for package in self.packages_for([module])]
        return ["env", *_PIP_ENV, self.python, "-c", _INSTALLER, *wanted] if wanted else None

    def open_network_for(self, option: str, was_chosen: bool) -> None:
        """Let a vendor's option open the network, unless `network=False` was chosen or confinement is required."""
        if isinstance(self.network, list):
            raise ConfigurationError(f"{option} would override the list of hosts in network: keep one of the two.")
        if not self.network and (was_chosen or self.require_confinement):
            raise ConfigurationError(f"{option} opens the network, which is off: remove it, or pass network=True.")
        self.network = True

    def describe(self) -> str:
        packages = self.packages_for(self.additional_imports) if self.packages is None else self.packages
        return f"{describe_libraries((), packages, on_this_host=False)} {super().describe()}".strip()

    def execute(self, code: str, tape: ReplayLog | None = None) -> Execution:
        if not self._worker_client.is_provisioned:
            self._send_files()
        return (yield from super().execute(code, tape))

    def _describe_directory(self, sent: list[str]) -> str:
        return super()._describe_directory([*(path.name + "/" * path.is_dir() for path in self.files), *sent])

    def _send_files(self) -> None:
        try:
            for name, source in self._listed_files().items():
                self.send_file(source, name)
        except (OSError, InterpreterError) as error:
            raise ExecutorError(f"The files could not be sent to the sandbox: {error}") from error
        self._worker_client.is_provisioned = True

    def _listed_files(self) -> dict[str, Path]:
        found = list(islice((pair for path in self.files for pair in _named_files(path)), MAX_FILES + 1))
        if len(found) > MAX_FILES:
            raise ExecutorError(f"files names over {MAX_FILES:,} files: send an archive, or put them in the image.")
        if sum(source.stat().st_size for _, source in found) >= self.disk_mb << 20:
            raise ExecutorError(f"files holds more than disk_mb, which is {self.disk_mb}: raise that option.")
        listed: dict[str, Path] = {}
        for name, source in found:
            if listed.setdefault(name, source) != source:
                raise ExecutorError(f"{listed[name]} and {source} would both be {name} in the sandbox: rename one.")
        return listed


def checked_text(option: str, value: object) -> str:
    if not (isinstance(value, str) and value.strip() and value.isprintable()):
        raise ConfigurationError(f"{option} must be one line of text, not {value!r}.")
    return value


def checked_options(owner: str, options: object, known: Iterable[str]) -> dict[str, Any]:
    """A copy of a mapping of options, all of which `owner` knows."""
    if not isinstance(options, Mapping | None):
        raise ConfigurationError(f"{owner} must be a dict of options, not a {type(options).__name__}.")
    known = set(known)
    for name in options or ():
        if name not in known:
            raise ConfigurationError(f"{owner} has no option {name!r}.{did_you_mean(str(name), sorted(known))}")
    return dict(options or {})


def existing_paths(option: str, names: Iterable[PathName] | None) -> list[Path]:
    """Absolute paths, with their links kept."""
    paths = []
    for name in as_list(option, names):
        if not (isinstance(name, str | os.PathLike) and os.fspath(name)):
            raise ConfigurationError(f"{option} must list paths, and holds {name!r}.")
        path = Path(os.path.abspath(os.path.expanduser(name)))
        if not os.path.exists(path):
            raise ConfigurationError(f"{option} names {path}, which does not exist: create it, or correct the path.")
        if not (path.is_file() or path.is_dir()):  # a pipe would block, and a socket is a way out
            raise ConfigurationError(f"{option} names {path}, which is neither a file nor a directory: leave it out.")
        paths.append(path)
    return paths


def _named_files(path: Path) -> Iterator[tuple[str, Path]]:
    """Hidden files hold keys and history, and links lead out of a directory, so a directory is sent without either."""
    if not path.is_dir():
        yield path.name, path
        return
    for directory, directories, names in os.walk(path):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        for file in (Path(directory, name) for name in sorted(names) if not name.startswith(".")):
            if file.is_file() and not file.is_symlink():
                yield file.relative_to(path.parent).as_posix(), file

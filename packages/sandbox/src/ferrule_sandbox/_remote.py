"""The base of executors whose worker is on another machine or in a container."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError
from ferrule.executors import CodeOutput, Execution, ReplayLog
from ferrule_sandbox._bundle import bundle
from ferrule_sandbox._calls import SCRATCH_DIRECTORY
from ferrule_sandbox._executor import WorkerExecutor
from ferrule_sandbox.options import as_list

_DISTRIBUTIONS = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "mpl_toolkits": "matplotlib",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


class RemotePythonExecutor(WorkerExecutor):
    """A subclass implements `start_worker`: it runs `worker_command()` in its sandbox and returns the stream.

    The worker's source is sent down that stream. `logger` is accepted and unused. The other options are those of
    `WorkerExecutor`, and `restore_state` is on.
    """

    confined = False
    """Whether the sandbox keeps code away from the host. If not, `require_confinement=True` is refused."""
    _transfer_seconds = 600.0  # a large value takes far longer to come over a network than a block may

    def __init__(
        self,
        additional_imports: Iterable[str] | None = None,
        logger: object = None,
        allow_pickle: bool = False,
        *,
        additional_authorized_imports: Iterable[str] | None = None,
        restore_state: bool = True,
        **options: Any,
    ) -> None:
        if allow_pickle:
            raise ConfigurationError("Ferrule never uses pickle, which runs code when it is read: remove allow_pickle.")
        self.additional_imports = [
            *as_list("additional_imports", additional_imports),
            *as_list("additional_authorized_imports", additional_authorized_imports),
        ]
        self.logger = logger
        self._remote_scratch: PurePosixPath | None = None
        super().__init__(self.additional_imports, restore_state=restore_state, **options)
        if self.require_confinement and not self.confined:
            raise ConfigurationError(
                f"{type(self).__name__} does not declare that it confines code: choose another executor, or set "
                "`confined = True` on its class."
            )

    @staticmethod
    def packages_for(imports: Iterable[str]) -> list[str]:
        """The names by which pip knows these imports, leaving out the standard library and "*"."""
        return [_DISTRIBUTIONS.get(module, module) for module in _third_party(imports)]

    def install_packages(self, additional_imports: Iterable[str]) -> list[str]:
        """Have pip in the sandbox install those that it lacks, which needs a network there. Returns their names."""
        try:
            packages = self.packages_for(self.ask_worker("missing_modules", _third_party(additional_imports)))
            if packages:
                self.ask_worker("install", packages, repeat=True)
        except InterpreterError as error:
            raise ExecutorError(
                f"Packages could not be installed in the sandbox: use an image that has them. {error}"
            ) from error
        return packages

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        return self(code)

    def worker_started(self, greeting: dict[str, Any]) -> None:
        self._remote_scratch = PurePosixPath(str(greeting.get("scratch")))

    def execute(self, code: str, tape: ReplayLog | None = None) -> Execution:
        """As usual; an answer that is the `Path` of a file in the scratch directory is fetched to the host."""
        result = yield from super().execute(code, tape)
        if result.is_final_answer and isinstance(result.output, Path) and self._remote_scratch:
            remote = PurePosixPath(result.output.as_posix())
            if not os.path.exists(result.output):  # a recorded answer names a file of the sandbox that first gave it
                remote = _moved(remote, self._remote_scratch)
            if remote.is_relative_to(self._remote_scratch) and ".." not in remote.parts:
                result.output = self._download(remote.relative_to(self._remote_scratch), remote) or result.output
        return result

    def _download(self, name: PurePosixPath, remote: PurePosixPath) -> Path | None:
        try:
            content = self.fetch_file(remote)
        except InterpreterError:  # a directory, or a name with no file
            return None
        from ferrule_sandbox.results._files import Folder

        local: Path = Folder().held("/".join(Path(part).name for part in name.parts))
        local.parent.mkdir(parents=True, exist_ok=True)
        local.write_bytes(content)
        return local

    def _preamble(self) -> bytes:
        return bundle()


def _moved(path: PurePosixPath, scratch: PurePosixPath) -> PurePosixPath:
    """Where a file of an earlier sandbox's scratch directory is in this one's. Any other path stays as it is."""
    earlier = SCRATCH_DIRECTORY.search(str(path))
    if path.is_relative_to(scratch) or not earlier:
        return path
    return scratch / str(path)[earlier.end() + 1 :]


def _third_party(imports: Iterable[str]) -> list[str]:
    return sorted({name.partition(".")[0] for name in imports} - sys.stdlib_module_names - {"*"})

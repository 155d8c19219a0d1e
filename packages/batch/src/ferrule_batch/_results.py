"""The results file: a row for each finished task, which a kill at any moment leaves usable."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from ferrule.errors import ConfigurationError
from ferrule.utils import FieldRule, check_fields
from ferrule_batch._files import StrPath, replacing

_ROW_START = b'{"id": '
_FOR_APPENDING = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


@dataclass
class Result:
    """One row of a results file. docs/evaluation.md describes the fields."""

    id: str
    number: int
    task: str
    expected: Any
    answer: Any
    correct: bool | None
    state: str
    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0
    error: str | None = None
    attachments: list[str] = field(default_factory=list)
    run_id: str | None = None
    settings: str = ""
    conversations: list[dict[str, Any]] = field(default_factory=list, repr=False)
    output_dir: str | None = None


_NAMES = {each.name for each in fields(Result)}
_REQUIRED = {each.name for each in fields(Result) if each.default is each.default_factory is MISSING}
_RULES: dict[str, FieldRule] = {
    **dict.fromkeys(("id", "task", "state"), (str, "text")),
    **dict.fromkeys(
        ("number", "steps", "input_tokens", "output_tokens", "tokens", "seconds"), (int | float, "a number")
    ),
    **dict.fromkeys(("attachments", "conversations"), (list, "a list")),
    "correct": (bool | None, "true, false or null"),
    "cost": (int | float | None, "a number"),
    "error": (str | None, "text"),
}


def read_results(path: StrPath) -> Iterator[Result]:
    """The rows of a results file, even while it is being written. A last line that is cut short is left out."""
    return (result for result, _ in _rows(Path(path)) if result)


class ResultsFile:
    """Holds the file for one writer. It is not changed before the first `keep` or `append`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        real = Path(os.path.realpath(path))
        self._lock = FileLock(real.parent / f".{real.name}.lock", timeout=0)
        self._handle: int | None = None

    def __enter__(self) -> Self:
        if self.path.exists() and not self.path.is_file():
            raise ConfigurationError(f"{self.path} is not a plain file: name one for the results, such as out.jsonl.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise ConfigurationError(f"Another job is writing to {self.path}: wait, or choose another file.") from None
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            if self._handle is not None:
                os.fsync(self._handle)
                os.close(self._handle)
        finally:
            self._lock.release()

    def __iter__(self) -> Iterator[Result]:
        return read_results(self.path) if self.path.exists() else iter(())

    def keep(self, wanted: Callable[[Result], bool]) -> None:
        """Drop the other rows, and a last line that is cut short."""
        if not self.path.exists():
            return
        if all(row and wanted(row) and line.endswith(b"\n") for row, line in _rows(self.path)):
            return
        with replacing(self.path) as file:
            file.writelines(line.rstrip() + b"\n" for row, line in _rows(self.path) if row and wanted(row))

    def append(self, result: Result) -> None:
        """The row then survives a kill. It is not synced, because a slow disk would hold up the next tasks."""
        if self._handle is None:
            self._handle = os.open(self.path, _FOR_APPENDING, 0o666)
        # The escape of a lone surrogate is the same in Python and in JSON.
        line = (json.dumps(vars(result), ensure_ascii=False) + "\n").encode(errors="backslashreplace")
        while line:
            line = line[os.write(self._handle, line) :]


def _rows(path: Path) -> Iterator[tuple[Result | None, bytes]]:
    """Each line with its row, which is None if the line is blank or cut short."""
    if not path.is_file():
        raise ConfigurationError(f"There is no results file {path}.")
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                written = line.rstrip(b"\0")  # what a file system pads a lost write with
                cut_short = not line.endswith(b"\n") and _ROW_START.startswith(written[: len(_ROW_START)])
                if cut_short or not line.strip():
                    yield None, line
                    continue
                record = None
            try:
                result = _result_of(record)
            except ConfigurationError as error:
                fix = "name a file that `ferrule eval` wrote, or a new one" if number == 1 else "correct or delete it"
                raise ConfigurationError(f"Line {number} of {path} is not a result: {fix}. {error}") from None
            yield result, line


def _result_of(record: Any) -> Result:
    if not (isinstance(record, dict) and record.keys() >= _REQUIRED):
        raise ConfigurationError(f"A result is a JSON object with {', '.join(sorted(_REQUIRED))}.")
    check_fields({name: value for name, value in record.items() if name in _RULES}, _RULES)
    return Result(**{name: value for name, value in record.items() if name in _NAMES})

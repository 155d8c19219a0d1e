"""The tasks of a job: all are read and checked before any is run, and they wait on disk."""

import json
import math
import os
import re
import tempfile
import threading
import unicodedata
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule_batch._columns import Columns, flag
from ferrule_batch._decimals import Decimals
from ferrule_batch._tables import Row, Table, record_row
from ferrule_batch._values import DecimalMark, as_text, digest, plain

_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!)")

Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]


@dataclass(frozen=True)
class Task:
    """One task of an evaluation.

    `number` is its place among the tasks, from 1. `attachments` are absolute paths.
    """

    id: str
    number: int
    task: str
    expected: Any = None
    attachments: tuple[str, ...] = ()


def content_digest(task: str, expected: Any, attachments: Iterable[str]) -> str:
    """The same for one task in any format, and wherever its directory has been moved."""
    return digest(task, as_text(expected), [os.path.basename(path) for path in attachments])


class TaskSet:
    """Tasks from a file, a DataFrame, or any iterable of mappings or texts. Raises `ConfigurationError` at once.

    Args:
        task_column: The name of that column, if it is not a usual one; and so for the other three.
        sheet: Of a workbook in which several hold tasks.
        encoding: Of a text file that is not Unicode.
        decimal: The decimal mark of expected answers that could be read in two ways, such as 1,234.
    """

    def __init__(
        self,
        source: Source,
        *,
        task_column: str | None = None,
        expected_column: str | None = None,
        id_column: str | None = None,
        attachments_column: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
    ) -> None:
        self._columns = Columns(task_column, expected_column, id_column, attachments_column)
        self._locate = lru_cache(256)(self._columns.locate)
        self.path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
        self.digests: dict[str, str] = {}
        self._roles: set[str] = set()
        self._unused_column: Any = None
        self._decimals = Decimals(decimal)
        self._spool, self._spool_lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        try:
            rows = Table(self.path, self._columns, sheet, encoding) if self.path else _rows_of(source)
            self._spool.writelines(json.dumps(vars(task)).encode() + b"\n" for task in self._checked(rows))
            self._spool.flush()
            self._check_whole(getattr(rows, "delimiter", None))
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise ConfigurationError(f"The tasks cannot be read from {self.path}: {error.strerror}.") from error
        except ConfigurationError as error:
            raise ConfigurationError(printable(f"{self.path or 'The tasks'}: {error}")) from error

    def __len__(self) -> int:
        return len(self.digests)

    def __iter__(self) -> Iterator[Task]:
        offset = 0
        for _ in range(len(self)):
            with self._spool_lock:  # several jobs may read one set
                self._spool.seek(offset)
                offset += len(line := self._spool.readline())
            fields = json.loads(line)
            yield Task(**fields | {"attachments": tuple(fields["attachments"])})

    def require_expected(self) -> None:
        """Refuse tasks whose answers seem to be there, under a name that is not known."""
        if "expected" not in self._roles and self._unused_column is not None:
            raise ConfigurationError(
                f"{self.path or 'The tasks'}: No column is named 'expected' or 'answer'. If {self._unused_column!r} or "
                f"another holds the answers, name it with {flag('expected')}; otherwise use the scorer 'none'."
            )

    def _checked(self, rows: Iterable[Row]) -> Iterator[Task]:
        repeats: dict[str, int] = {}
        for row in rows:
            try:
                task = self._task_in(row)
            except ConfigurationError as error:
                raise ConfigurationError(f"In {row.place}: {error}") from error
            if task is None:
                continue
            if not task.id:  # made from its text, so that rows may be added and sorted between calls
                name = digest(task.task, [os.path.basename(path) for path in task.attachments])[:12]
                if name in self.digests:
                    repeats[name] = repeats.get(name, 1) + 1
                    name = f"{name}-{repeats[name]}"
                task = replace(task, id=name)
            if task.id in self.digests:
                raise ConfigurationError(f"In {row.place}: The id {task.id[:100]!r} is taken: give each task its own.")
            self.digests[task.id] = content_digest(task.task, task.expected, task.attachments)
            yield task

    def _task_in(self, row: Row) -> Task | None:
        if all(_cleaned(cell) is None for cell in row.cells):
            return None
        positions = self._locate(row.names, sparse=row.sparse)
        self._roles.update(positions)
        if self._unused_column is None and len(row.names) > len(positions):
            self._unused_column = next((n for i, n in enumerate(row.names) if n and i not in positions.values()), None)
        cells = {role: _cleaned(row.cells[index]) for role, index in positions.items() if index < len(row.cells)}
        for role, cell in cells.items():
            if isinstance(cell, str) and _FORMULA_ERROR.fullmatch(cell):
                raise ConfigurationError(f"The {role} cell holds the error {cell}: fix its formula.")
        if cells.get("task") is None:
            raise ConfigurationError("The task is empty: fill it in, or delete the row.")
        if isinstance(cells["task"], list | dict):
            raise ConfigurationError(f"The task must be text, not a {type(cells['task']).__name__}.")
        return Task(
            as_text(cells.get("id")),
            len(self) + 1,
            as_text(cells["task"]),
            self._decimals.read(cells.get("expected"), row.place),
            _attachments(cells.get("attachments"), self.path.parent if self.path else Path()),
        )

    def _check_whole(self, delimiter: str | None) -> None:
        if not self.digests:
            raise ConfigurationError("There is no task: give a header with `task` and `expected`, and rows below it.")
        for role, name in vars(self._columns).items():
            if name is not None and role not in self._roles:
                raise ConfigurationError(f"No task has a field named {name!r}: check {flag(role)}.")
        self._decimals.refuse_doubt(delimiter)


def _rows_of(source: Any) -> Iterator[Row]:
    if hasattr(source, "notna"):  # a pandas DataFrame
        source = source.astype(object).where(source.notna(), None).to_dict("records")
    if not isinstance(source, Iterable) or hasattr(source, "keys"):
        raise ConfigurationError(f"Give a file's path, or a list of tasks, not a {type(source).__name__}.")
    for position, item in enumerate(source, 1):
        record = {"task": item} if isinstance(item, str) else vars(item) if isinstance(item, Task) else item
        yield record_row(f"item {position}", record)


def _cleaned(cell: Any) -> Any:
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.replace("\r\n", "\n").strip()) or None
    return None if isinstance(cell, float) and math.isnan(cell) else plain(cell)


def _attachments(cell: Any, directory: Path) -> tuple[str, ...]:
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if cell is not None and not isinstance(cell, list):
        cell = [cell] if _existing(str(cell), directory) else re.split(r"[;,|\n]", str(cell))
    paths = []
    for name in filter(None, (str(each).strip() for each in cell or ())):
        if (path := _existing(name, directory)) is None:
            raise ConfigurationError(f"The attachment {name[:200]!r} is not a file in {directory.absolute()}.")
        paths.append(path)
    return tuple(paths)


def _existing(name: str, directory: Path) -> str | None:
    spellings = (name, name.replace("\\", "/"), unicodedata.normalize("NFD", name))
    paths = (
        os.path.abspath(os.path.join(directory, os.path.expanduser(each))) for each in spellings if "\0" not in each
    )
    return next(filter(os.path.isfile, paths), None)

"""Reads the rows of a CSV, Excel, JSON Lines or Parquet file, one at a time."""

import csv
import io
import json
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ferrule.errors import ConfigurationError
from ferrule_batch._columns import Columns
from ferrule_cli import encoding_of

MAX_ROW_LENGTH = 10_000_000
MAX_ARRAY_LENGTH = 200_000_000
MAX_WORKBOOK_BYTES = 10**9
ROWS_ABOVE_HEADER = 50
SAMPLE_BYTES = 32 << 20  # the whole of a common file, whose first accent may come late

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"

Numbered = tuple[int, Sequence[Any]]


class Row(NamedTuple):
    """`sparse` says that the row has names of its own, as a JSON object does, and not those of a header."""

    place: str
    names: tuple[Any, ...]
    cells: Sequence[Any]
    sparse: bool = False


@dataclass
class Table:
    """Once it has been read, `delimiter` is that of a CSV file."""

    path: Path
    columns: Columns
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None

    def __iter__(self) -> Iterator[Row]:
        if self.path.exists() and not self.path.is_file():  # a pipe could not be read more than once
            raise ConfigurationError("It is not a plain file: save the tasks to one.")
        with self.path.open("rb") as file:
            start = file.read(4)
        if start.startswith(b"PAR1"):
            yield from self._parquet()
        elif start.startswith(b"PK\x03\x04"):
            yield from self._excel()
        elif start.startswith(b"\xd0\xcf\x11\xe0"):
            raise ConfigurationError("It is an old or a password-protected Excel file: save it as plain .xlsx or CSV.")
        else:
            yield from self._text(self.encoding or self._encoding())

    def _encoding(self) -> str:
        with self.path.open("rb") as file:
            sample = file.read(SAMPLE_BYTES)
        if (encoding := encoding_of(sample)) is None:
            raise ConfigurationError("It is not UTF-8 text: save it as that, or give --encoding (encoding= in Python).")
        if encoding == "cp1252":
            message = f"{self.path} is not UTF-8, so it is read as cp1252. If that is wrong, give its encoding."
            warnings.warn(message, stacklevel=1)
        return encoding

    def _text(self, encoding: str) -> Iterator[Row]:
        try:
            with self.path.open(encoding=encoding, newline=None) as file:
                lines = _lines(file)
                head = list(islice(lines, 4 * ROWS_ABOVE_HEADER))
                opening = next((line.lstrip() for line in head if line.strip()), "")
                if self.path.suffix.lower() in (".json", ".jsonl", ".ndjson") or opening.startswith('{"'):
                    is_array = opening.startswith("[")
                    yield from (_json_array if is_array else _json_lines)(chain(head, lines))
                else:
                    yield from self._csv(head, lines)
        except (UnicodeError, LookupError) as error:
            raise ConfigurationError(f"It cannot be read as {encoding} ({error}): save it as UTF-8.") from error

    def _csv(self, head: list[str], rest: Iterable[str]) -> Iterator[Row]:
        """The delimiter is the one that reveals the columns' names. `csv.Sniffer` is misled by prose and title rows."""

        def header_with(delimiter: str) -> Sequence[str]:
            rows = (next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []) for line in head)
            return max(rows, key=self._rank_as_header, default=[])

        headers = {delimiter: header_with(delimiter) for delimiter in _DELIMITERS}
        delimiter = max(headers, key=lambda each: self._rank_as_header(headers[each]))
        # In a lone column, a comma is part of the task.
        self.delimiter = delimiter if len(headers[delimiter]) > 1 else _NO_DELIMITER
        rows = _csv_rows(chain(head, rest), self.delimiter)
        hint = f"put quotes around a text that holds {self.delimiter!r}, or name the column"
        return self._below_header(rows, "line", hint)

    def _excel(self) -> Iterator[Row]:
        import openpyxl

        try:
            with zipfile.ZipFile(self.path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise ConfigurationError("It unpacks to over 1 GB: save the tasks as CSV.")
            with self.path.open("rb") as file, warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
                with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                    sheet = self._choose_sheet(book.worksheets)
                    yield from self._below_header(_sheet_rows(sheet), f"sheet {sheet.title!r}, row", None)
        except ConfigurationError:
            raise
        except Exception as error:  # the zip, XML and workbook layers each have their own
            raise ConfigurationError(f"It is not a readable .xlsx file ({error}): save it as .xlsx or CSV.") from error

    def _choose_sheet(self, sheets: Sequence[Any]) -> Any:
        def has_tasks(sheet: Any) -> bool:
            return any(self.columns.likeness(cells) for _, cells in islice(_sheet_rows(sheet), ROWS_ABOVE_HEADER + 1))

        if self.sheet is not None:
            chosen = [sheet for sheet in sheets if sheet.title.strip().casefold() == self.sheet.strip().casefold()]
        else:
            chosen = [sheet for sheet in sheets if sheet.sheet_state == "visible" and has_tasks(sheet)] or [sheets[0]]
        if len(chosen) != 1:
            problem = "Several sheets hold tasks" if chosen else f"No sheet is named {self.sheet!r}"
            titles = ", ".join(repr(sheet.title) for sheet in chosen or sheets)
            raise ConfigurationError(f"{problem}: choose one of {titles} with --sheet (sheet= in Python).")
        return chosen[0]

    def _parquet(self) -> Iterator[Row]:
        import pyarrow  # type: ignore[import-untyped, unused-ignore]
        import pyarrow.parquet  # type: ignore[import-untyped, unused-ignore]

        try:
            with pyarrow.parquet.ParquetFile(self.path) as file:  # type: ignore[no-untyped-call, unused-ignore]
                names = tuple(file.schema_arrow.names)
                used = [names[position] for position in set(self.columns.locate(names).values())]
                records = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(1024, columns=used))
                for number, record in enumerate(records, 1):
                    yield Row(f"row {number}", names, [record.get(name) for name in names])
        except (pyarrow.ArrowException, OSError) as error:
            raise ConfigurationError(f"It is not a readable Parquet file ({error}): write it again.") from error

    def _rank_as_header(self, cells: Sequence[Any]) -> tuple[int, int]:
        """A title may be the word "Task" too, but it is narrower."""
        return self.columns.likeness(cells), len(cells)

    def _below_header(self, rows: Iterator[Numbered], unit: str, overflow_hint: str | None) -> Iterator[Row]:
        head = list(islice(rows, ROWS_ABOVE_HEADER + 1))
        if not head:
            return
        index = max(range(len(head)), key=lambda each: self._rank_as_header(head[each][1]))
        self.columns.locate(header := tuple(head[index][1]))
        for number, cells in chain(head[index + 1 :], rows):
            if overflow_hint and len(cells) > len(header):
                sizes = f"{len(cells)} cells and the header {len(header)}"
                raise ConfigurationError(f"{unit.capitalize()} {number} has {sizes}: {overflow_hint}.")
            if tuple(cells) != header:  # files that were joined repeat it
                yield Row(f"{unit} {number}", header, cells)


def record_row(place: str, record: Any) -> Row:
    if not hasattr(record, "keys"):
        kind = type(record).__name__
        raise ConfigurationError(f'{place.capitalize()} is a {kind}: write it as {{"task": ..., "expected": ...}}.')
    return Row(place, tuple(record.keys()), list(record.values()), sparse=True)


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_ARRAY_LENGTH + 1), ""), 1):
        if len(line) > MAX_ROW_LENGTH and not (number == 1 and line.lstrip("\ufeff ").startswith("[")):
            raise ConfigurationError(f"Line {number} has over {MAX_ROW_LENGTH:,} characters: use an attachment.")
        if line.strip() != "\x1a":  # the end-of-file mark of old Windows programs
            yield line.lstrip("\ufeff")


def _csv_rows(lines: Iterable[str], delimiter: str) -> Iterator[Numbered]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            if cells := _trimmed(row):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        advice = 'close each quote, and write a quote inside one as ""'
        raise ConfigurationError(f"Line {number} is not valid CSV ({error}): {advice}.") from error


def _sheet_rows(sheet: Any) -> Iterator[Numbered]:
    sheet.reset_dimensions()  # some programs record the wrong ones
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if cells := _trimmed(row):
            yield number, cells


def _trimmed(row: Sequence[Any]) -> list[Any]:
    cells = list(row)
    while cells and (cells[-1] is None or not str(cells[-1]).strip()):
        cells.pop()
    return cells


def _json_lines(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield record_row(f"line {number}", _parsed(line, f"Line {number}", "put one whole object on each line"))


def _json_array(lines: Iterable[str]) -> Iterator[Row]:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_ARRAY_LENGTH:
            raise ConfigurationError(f"It is an array of over {MAX_ARRAY_LENGTH:,} characters: use JSON Lines.")
    for number, record in enumerate(_parsed(text.getvalue(), "It", "give one array of objects"), 1):
        yield record_row(f"item {number}", record)


def _parsed(text: str, subject: str, advice: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{subject} is not valid JSON ({error}): {advice}.") from error

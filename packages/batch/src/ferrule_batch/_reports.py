"""Results as a web page or a spreadsheet. What a model or a task says stays text in both."""

import csv
import io
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from ferrule.utils import printable, truncate_content
from ferrule_batch._compare import compare, mark, rows_in_order
from ferrule_batch._files import StrPath, refuse_to_overwrite, replacing
from ferrule_batch._results import Result
from ferrule_batch._settings import saved_settings
from ferrule_batch._summary import summarize
from ferrule_batch._values import as_text

MAX_HTML_CELL = 4000
MAX_CSV_CELL = 32_000  # a spreadsheet's cell holds 32,767 characters

_OF_EACH_AGENT = ("answer", "correct", "state", "steps", "tokens", "cost", "seconds", "error")
_FORMULA = re.compile(r"\s*[-=+@\uff0b\uff0d\uff1d\uff20]|[\t\r]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def write_html(out: StrPath, results: StrPath, other: StrPath | None = None) -> None:
    """Write a self-contained HTML report of one results file, or a comparison of two."""
    import jinja2

    paths = [Path(path) for path in (results, other) if path is not None]
    refuse_to_overwrite(out, paths)
    comparison = None if other is None else compare(results, other)
    rows: Sequence[Sequence[Result]] = comparison.pairs if comparison else [[row] for row in rows_in_order(results)]
    settings = [saved_settings(path) for path in paths]
    source = (files("ferrule_batch") / "report.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_as_shown)
    pieces = environment.from_string(source).generate(
        names=[f"{side}: {path}" if comparison else str(path) for side, path in zip("AB", paths, strict=False)],
        facts=[summarize(row[side] for row in rows).facts() for side in range(len(paths))],
        settings={name: [each.get(name) for each in settings] for each in settings for name in each},
        conclusion=comparison.conclusion() if comparison else "",
        rows=rows,
        mark=mark,
    )
    with replacing(out) as file:
        file.writelines(piece.encode() for piece in pieces)


def write_csv(out: StrPath, results: StrPath, other: StrPath | None = None) -> None:
    """Write a CSV row for each task. With two results files, their columns end in _a and _b."""
    refuse_to_overwrite(out, [path for path in (results, other) if path is not None])
    rows: Sequence[Sequence[Result]] = compare(results, other).pairs if other else [[r] for r in rows_in_order(results)]
    suffixes = ["_a", "_b"] if other else [""]
    with replacing(out) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")  # Excel needs the mark
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerow(["id", "task", "expected", *(name + suffix for suffix in suffixes for name in _OF_EACH_AGENT)])
        for row in rows:
            outcomes = (getattr(result, name) for result in row for name in _OF_EACH_AGENT)
            writer.writerow(map(_as_cell, [row[0].id, row[0].task, row[0].expected, *outcomes]))
        text.detach()


def _as_shown(value: Any) -> str:
    return printable(truncate_content(as_text(value), MAX_HTML_CELL))


def _as_cell(value: Any) -> str:
    text = truncate_content(printable(as_text(value)), MAX_CSV_CELL)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

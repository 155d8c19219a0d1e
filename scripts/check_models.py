"""Report the models named in docs, help and errors that are due to be shut down, or that no list knows.

Usage: python scripts/check_models.py [PATH ...]

The dates are those of the installed openai, anthropic and litellm, so upgrade them first. The result changes with the
calendar and not with the code, which is why CI does not run this.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from importlib.metadata import distribution
from pathlib import Path
from typing import TypeAlias, get_args

ROOT = Path(__file__).resolve().parent.parent
PUBLISHED = ("README.md", "docs", "examples", "packages/*/README.md", "packages/*/src")
SUFFIXES = {".md", ".py", ".json", ".yaml", ".toml"}
NOTICE = timedelta(days=180)

Shutdowns: TypeAlias = dict[str, date | None]

_NAME = re.compile(r"\w[\w./:-]*\w")
_ADAPTER = re.compile(r"^(openai|anthropic|azure|litellm|bedrock|huggingface):")
_VENDORS_OWN = re.compile(r"gpt-\d|claude-\w+-\d|gemini-\d")


def shutdowns() -> Shutdowns:
    """Every listed model, with its last day if one is announced. A vendor's own word outranks LiteLLM's."""
    from anthropic._data import DEPRECATED_MODELS
    from anthropic.types import Model
    from openai.types import ChatModel

    table = json.loads(_installed("litellm", "litellm/model_prices_and_context_window_backup.json"))
    dates: Shutdowns = dict.fromkeys([*get_args(ChatModel), *get_args(get_args(Model)[0])])
    for name, entry in table.items():
        if entry.get("mode") in ("chat", "responses"):
            dates[name] = date.fromisoformat(day) if (day := entry.get("deprecation_date")) else None
    for name, day in DEPRECATED_MODELS.items():
        dates[name] = datetime.strptime(re.sub(r"(?<=\d)(st|nd|rd|th)", "", day), "%B %d, %Y").date()
    return dates | announced(_installed("openai", "openai/types/shared/chat_model.py"))


def announced(source: str) -> Shutdowns:
    """OpenAI's dates are only in a docstring, as a list whose entries each name some models and a day."""
    entries = re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: (\d{4}-\d\d-\d\d)', " ".join(source.split()))
    if not entries:
        raise SystemExit("The openai package lists its shutdown dates in a new way: update announced() in this script.")
    return {name: date.fromisoformat(day) for names, day in entries for name in re.findall(r'"([^"]+)"', names)}


def findings(line: str, dates: Mapping[str, date | None], today: date) -> Iterator[str]:
    for word in _NAME.findall(line):
        name = _ADAPTER.sub("", word)
        # Open weights outlive any host, so their dates count only where the line names the host.
        hosted = [f"together_ai/{name}"] if "together" in line else []
        listed = next((each for each in (*hosted, name, name.partition("/")[2]) if each in dates), None)
        if listed is None:
            if _VENDORS_OWN.match(name.rpartition("/")[2]):
                yield f"{name} is on no list"
        elif (day := dates[listed]) and day <= today + NOTICE:
            yield f"{name} {'was' if day <= today else 'will be'} shut down on {day}"


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from sorted(file for file in path.rglob("*") if file.suffix in SUFFIXES) if path.is_dir() else [path]


def _installed(package: str, file: str) -> str:
    return Path(str(distribution(package).locate_file(file))).read_text(encoding="utf-8")


def main(arguments: list[str]) -> int:
    paths = [Path(argument) for argument in arguments] or [path for each in PUBLISHED for path in ROOT.glob(each)]
    if missing := [str(path) for path in paths if not path.exists()]:
        raise SystemExit(f"There is no {', '.join(missing)}: give files or directories to read.")
    dates = shutdowns()
    found = [
        f"{file.relative_to(ROOT) if file.is_relative_to(ROOT) else file}:{number}: {finding}"
        for file in files_in(paths)
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1)
        for finding in findings(line, dates, date.today())
    ]
    print("\n".join(found) or f"No model named here is due to be shut down within {NOTICE.days} days.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

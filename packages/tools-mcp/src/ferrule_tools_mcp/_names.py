"""Turns a server's names into ones that Python code and every model provider accept."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, count

_MAX_LENGTH = 64
_NEEDED_BY_AGENTS = ("final_answer", "print")


def python_names(names: Sequence[str], reserved: Collection[str] = ()) -> list[str]:
    """A distinct name for each. One that is fine as it stands is never given to another."""
    wanted = [_identifier(name, reserved) for name in names]
    chosen: dict[int, str] = {}
    taken: set[str] = set()
    copies: Counter[str] = Counter()
    for index in sorted(range(len(names)), key=lambda index: wanted[index] != names[index]):
        name = stem = wanted[index]
        while name in taken:
            copies[stem] += 1
            suffix = f"_{copies[stem] + 1}"
            name = stem[: _MAX_LENGTH - len(suffix)] + suffix
        taken.add(name)
        chosen[index] = name
    return [chosen[index] for index in range(len(names))]


def tool_names(servers: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Names for the tools of each (server, tools) in turn. Where servers share one, it starts with the server's."""
    offers = Counter(name for _, tools in servers for name in {_identifier(tool) for tool in tools})
    qualified = [
        f"{server}_{tool}" if offers[_identifier(tool)] > 1 else tool for server, tools in servers for tool in tools
    ]
    return python_names(qualified, _NEEDED_BY_AGENTS)


def free_name(server: str, tool: str, taken: Collection[str]) -> str:
    """A name for a tool that comes after the others, which keep theirs."""
    qualified = _identifier(f"{server}_{tool}")
    numbered = (f"{qualified[: _MAX_LENGTH - 6]}_{number}" for number in count(2))
    return next(
        name for name in chain([_identifier(tool, _NEEDED_BY_AGENTS), qualified], numbered) if name not in taken
    )


def _identifier(name: str, reserved: Collection[str] = ()) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", re.sub(r"^\W+", "", letters)) or "unnamed"
    name = (f"_{name}" if name[0].isdigit() else name)[:_MAX_LENGTH]
    return f"{name}_" if keyword.iskeyword(name) or name in reserved else name

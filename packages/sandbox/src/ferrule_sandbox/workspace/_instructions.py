"""What the model is told about its workspace."""

from pathlib import Path

from ferrule_sandbox.workspace._listing import LARGE_FILE_BYTES, Listing
from ferrule_sandbox.workspace._names import some_of

MAX_GUIDE_CHARACTERS = 32_000

_GUIDE = "AGENTS.md"
_INTRODUCTION = (
    "Your working directory is a private copy of the user's project. Edit its files in place, by relative paths: "
    "the user reviews your changes as a diff afterwards, and gets any new file that you save there."
)


def describe(source: Path, listing: Listing, history_note: str) -> str:
    lists = {
        "At its top": sorted({"".join(name.partition("/")[:2]) for name in listing.files}),
        "Left out of the copy, as they may hold secrets": listing.secret,
        "Left out of the copy, as the project ignores them": listing.ignored,
        f"Read-only, as they are over {LARGE_FILE_BYTES >> 20} MB": listing.large,
        "Read these before you change files in their directories": [
            name for name in listing.files if name.endswith(f"/{_GUIDE}")
        ],
    }
    notes = [f"{heading}: {some_of(names)}." for heading, names in lists.items() if names]
    text = "\n".join(filter(None, [_INTRODUCTION, history_note, *notes]))
    guide = _read_guide(source, listing)
    return f"{text}\n\nThe project's {_GUIDE} says:\n\n{guide}" if guide else text


def _read_guide(source: Path, listing: Listing) -> str:
    path = (source / _GUIDE).resolve() if _GUIDE in listing.links else source / _GUIDE
    if path.relative_to(source).as_posix() not in listing.files:  # so a link cannot lead to a file that was left out
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_GUIDE_CHARACTERS).strip()
        if "\0" in text:
            return "(It is not UTF-8: read it with code, as UTF-16.)"
        return f"{text}\n\n(It goes on: read the rest in the file.)" if file.read(1) else text

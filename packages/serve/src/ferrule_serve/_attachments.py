"""Files that users attach. They are kept in the database, so that any worker has them, and never at a host path."""

import hashlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ferrule.errors import StoreError
from ferrule_cli import describe_files, encoding_of, upload_names
from ferrule_serve._database import Database, Transaction
from ferrule_serve._errors import DatabaseUnavailable, Refusal
from ferrule_serve._limits import Limits
from ferrule_serve._rows import RunRow

DIRECTORY = "attachments"
MAX_QUOTED_BYTES = 100_000


class Upload(NamedTuple):
    name: str
    content: bytes

    def digest(self) -> tuple[str, str]:
        return self.name, hashlib.sha256(self.content).hexdigest()


@dataclass
class Attachments:
    database: Database
    limits: Limits
    has_sandbox: bool

    def add(
        self, transaction: Transaction, row: RunRow, message: str, uploads: Sequence[Upload]
    ) -> tuple[list[str], str]:
        """Gives their names, and what the model is to be told of them."""
        sizes = [*(each["size"] for each in row.attachments), *(len(each.content) for each in uploads)]
        if uploads and (len(sizes) > self.limits.upload_files or sum(sizes) > self.limits.upload_bytes):
            raise too_much_attached(self.limits)
        added = []
        for upload in uploads:
            name = _free_name(upload.name, {each["name"].casefold() for each in row.attachments})
            transaction.execute(
                "INSERT INTO ferrule_serve_attachments VALUES (?, ?, ?)", row.run_id, name, upload.content
            )
            row.attachments.append({"name": name, "size": len(upload.content), "message": message})
            added.append(Upload(name, upload.content))
        note = _previewed(added) if added and self.has_sandbox else "".join(map(_quoted, added))
        return [each.name for each in added], note

    def copy(self, transaction: Transaction, original: str, fork: RunRow) -> None:
        for each in fork.attachments:
            transaction.execute(
                "INSERT INTO ferrule_serve_attachments SELECT ?, name, content FROM ferrule_serve_attachments "
                "WHERE run_id = ? AND name = ?",
                *(fork.run_id, original, each["name"]),
            )

    def of(self, row: RunRow) -> Mapping[str, bytes]:
        return _Files(self.database, row)


class _Files(Mapping[str, bytes]):
    """Each is read when it is asked for."""

    def __init__(self, database: Database, row: RunRow) -> None:
        self._database, self._run_id = database, row.run_id
        self._names = [each["name"] for each in row.attachments]

    def __getitem__(self, name: str) -> bytes:
        if name not in self._names:
            raise KeyError(name)
        query = "SELECT content FROM ferrule_serve_attachments WHERE run_id = ? AND name = ?"
        try:
            return bytes(self._database.read(query, self._run_id, name)[0][0])
        except DatabaseUnavailable as error:
            raise StoreError(f"The attachment {name} cannot be read now: resume the run.") from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def too_much_attached(limits: Limits) -> Refusal:
    return Refusal(
        413,
        f"A run takes {limits.upload_files:,} attached files, of {limits.upload_bytes:,} bytes in all: "
        "attach less, or start another run.",
    )


def _free_name(given: str, taken: set[str]) -> str:
    """A client may send a file's whole path."""
    names = (f"{DIRECTORY}/{name}" for name in upload_names(re.split(r"[/\\]", given)[-1]))
    return next(each for each in names if each.casefold() not in taken)


def _previewed(files: Sequence[Upload]) -> str:
    with tempfile.TemporaryDirectory() as root:
        Path(root, DIRECTORY).mkdir()
        for name, content in files:
            Path(root, name).write_bytes(content)
        described = describe_files("", {"no_folder": True}, [f"{root}/{each.name}" for each in files])
    return described.replace(f"{root}/", "")


def _quoted(file: Upload) -> str:
    """Without a sandbox, a model can read only what is in its task."""
    about = f"\n\nThe attached file {file.name!r} has {len(file.content):,} bytes."
    if len(file.content) <= MAX_QUOTED_BYTES and (encoding := encoding_of(file.content)):
        return f"{about} Its content is:\n{file.content.decode(encoding, 'replace')}"
    return f"{about} It is binary or too long to show, so only a tool can read it. If none can, say so."

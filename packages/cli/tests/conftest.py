import io
import json
import sys
from dataclasses import dataclass

import pytest

from ferrule_cli import main
from ferrule_conformance.chat_server import ChatServer

TOOLS = '''
from pathlib import Path

from ferrule import tool


@tool(requires_approval=True)
def pay(invoice: str) -> str:
    """Pay an invoice.

    Args:
        invoice: Its number.
    """
    with Path(__file__).with_name("paid.txt").open("a") as ledger:
        ledger.write(invoice + "\\n")
    return f"paid {invoice}"
'''


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a data file and a tool that needs approval. The data folder is beside it."""
    work = tmp_path / "work"
    work.mkdir()
    (work / "sales.csv").write_text("item,amount\nnail,3\nbolt,4\n")
    (work / "bank.py").write_text(TOOLS)
    monkeypatch.chdir(work)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield work
    sys.modules.pop("bank", None)


@pytest.fixture
def paid(folder):
    """Gives the invoices that the tool has paid so far."""
    ledger = folder / "paid.txt"
    return lambda: ledger.read_text().split() if ledger.exists() else []


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


@pytest.fixture
def model(server):
    """The flags that lead to the stand-in."""
    return ["--model", "openai:m", "--api-base", server.url]


@pytest.fixture
def ferrule(folder, capsys, monkeypatch):
    """Runs the command in this process, with no terminal."""

    def command(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        code = main([str(word) for word in words])
        return Finished(code, *capsys.readouterr())

    return command

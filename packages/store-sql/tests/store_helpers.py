import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from store_postgres import connect

from ferrule import CodeAgent, ToolCallingAgent, hookimpl, tool
from ferrule.errors import ModelError, RunPaused
from ferrule.events import Notice
from ferrule.testing import ScriptedModel, code, tool_call

PATIENCE = 60


class Bank:
    """Its agents share nothing but the store and the bank's books, as processes that follow one another would."""

    def __init__(self, store):
        self.store, self.paid, self.notices = store, [], []

        @tool(requires_approval=lambda amount: amount >= 100)
        def pay(amount: int) -> str:
            """Pay. Large sums need approval."""
            self.paid.append(amount)
            return f"paid {amount}"

        self.pay = pay

    @hookimpl
    def on_event(self, event):
        if isinstance(event, Notice):
            self.notices.append(event)

    def code_agent(self, *blocks, tools=(), **options):
        model = ScriptedModel([code(block) if isinstance(block, str) else block for block in blocks])
        return CodeAgent([self.pay, *tools], model, **self._options(options))

    def json_agent(self, *replies, tools=(), **options):
        return ToolCallingAgent([self.pay, *tools], ScriptedModel(replies), **self._options(options))

    def _options(self, options):
        top = {"description": "Helps."} if "name" in options else {"store": self.store, "plugins": [self]}
        return {"verbosity_level": -1, **top, **options}


def answer(value):
    return tool_call("final_answer", answer=value)


def seen(agent):
    """All the text of the model's last request."""
    return "\n".join(message.text for message in agent.model.requests[-1].messages)


def paused(start, *args, **options):
    """The request at which this call of `run` or `resume` pauses."""
    with pytest.raises(RunPaused) as pause:
        start(*args, **options)
    return pause.value.request


def break_off(agent, **options):
    """Run "r" until the model's script runs out, which leaves it to be resumed."""
    with pytest.raises(ModelError, match="no more replies"), agent:
        agent.run("Work.", run_id="r", **options)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def database(url):
    """The store's database, as another program would reach it."""
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    return connect(url)


def execute(url, statement):
    with database(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def contents(url, *tables):
    """The rows of these tables; by default, of those that every format has."""
    return [sorted(execute(url, f"SELECT * FROM ferrule_{table}")) for table in tables or ("format", "runs", "records")]


def filled(url, fixture, version=1):
    """The URL, now of a copy of a store in data/."""
    stem = Path(__file__).parent / "data" / f"{fixture}-format-{version}"
    if url.startswith("sqlite"):
        (path := Path(url.removeprefix("sqlite:///"))).parent.mkdir()
        shutil.copyfile(stem.with_suffix(".db"), path)
    else:
        execute(url, stem.with_suffix(".sql").read_text())
    return url

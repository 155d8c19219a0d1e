"""What a run has again when another agent resumes or continues it."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import pytest
from store_helpers import Bank, answer, break_off, contents, paused, seen

from ferrule import Budget, SQLStore, Tool, tool
from ferrule.errors import AgentInterrupted, BudgetExceeded, ModelError, StoreError
from ferrule.testing import code, tool_call


@dataclass
class Report:
    total: int


def test_variables_functions_classes_and_imports(store_url, resume):
    bank = Bank(store_url)
    blocks = ["import math as m\nclass Box:\n    size = rate\nsteps = iter([1, 2])", "f = lambda: next(steps)\nf()"]
    break_off(first := bank.code_agent(*blocks), additional_args={"rate": 9})
    agent = bank.code_agent("final_answer([m.sqrt(Box.size), f()])")
    assert resume(agent, "r") == [3, 2]
    assert seen(agent) == seen(first)


def test_failed_steps_fail_the_same_way(bank):
    class Declined(KeyError):
        pass

    @tool
    def charge() -> str:
        """Charge a card."""
        bank.paid.append("charge")
        raise Declined("no funds")

    caught = "try:\n    charge()\nexcept KeyError as error:\n    why = f'{type(error).__name__} {error}'\nprint(why)"
    break_off(bank.code_agent(caught, "kept = 1\npay('x')\nkept = 2", "def broken(", tools=[charge]))
    kept, why = bank.code_agent("final_answer([kept, why])", tools=[charge]).resume("r")
    assert (kept, why.split()[0], "no funds" in why) == (1, "Declined", True)
    assert (bank.paid, bank.notices) == (["charge"], [])


def test_a_finished_run_gives_its_answer_and_writes_nothing(store_url, resume):
    bank = Bank(store_url)
    assert bank.code_agent("final_answer({'total': 3})").run("Sum.", run_id="r", output_type=Report) == Report(3)
    before = contents(store_url)
    result = resume(bank.json_agent(), "r", approve=True, return_full_result=True)
    assert (result.output, result.state, result.token_usage.total_tokens) == (Report(3), "success", 15)
    assert contents(store_url) == before


def test_a_conversation_goes_on_between_agents(store_url):
    bank = Bank(store_url)
    first = bank.code_agent("total = 1\nfinal_answer(pay(total))", "final_answer(total + 1)")
    first.run("Start.", run_id="r")
    second = bank.code_agent("total *= 10\nfinal_answer(total)")
    assert second.run("Times ten.", run_id="r", reset=False) == 10
    assert first.run("Add one.", reset=False) == 11
    assert all(task in seen(first) for task in ("Start.", "Times ten.", "Add one."))
    assert (bank.code_agent().resume("r"), bank.paid) == (11, [1])


def test_a_new_task_hears_what_an_interrupted_step_had_done(bank):
    def halt() -> None:
        """Interrupt."""
        agent.interrupt()

    agent = bank.code_agent("pay(7)\nhalt()\npay(8)", tools=[halt])
    with pytest.raises(AgentInterrupted):
        agent.run("Pay.", run_id="r")
    agent = bank.code_agent("final_answer('ok')", tools=[halt])
    assert (agent.run("Go on.", run_id="r", reset=False), bank.paid) == ("ok", [7])
    assert "pay({'amount': 7})" in seen(agent)


def test_an_interrupted_run_goes_on_in_the_same_block(bank):
    def halt() -> str:
        """Interrupt."""
        agent.interrupt()
        return "halted"

    agent = bank.code_agent("final_answer([pay(7), halt(), pay(8)])", tools=[halt])
    with pytest.raises(AgentInterrupted):
        agent.run("Pay.", run_id="r")
    assert (agent.resume("r"), bank.paid) == (["paid 7", "halted", "paid 8"], [7, 8])


def test_a_run_cancelled_while_its_store_opens_is_not_left_locked(bank):
    opened, cancelled = threading.Event(), threading.Event()
    logs = []  # kept, so that no garbage collection frees the run

    class SlowStore(SQLStore):
        def open(self, run_id):
            logs.append(super().open(run_id))
            opened.set()
            cancelled.wait(60)
            return logs[-1]

    async def cancel():
        task = asyncio.create_task(bank.json_agent(store=SlowStore(bank.store)).aresume("r"))
        await asyncio.to_thread(opened.wait, 60)
        task.cancel()
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    break_off(bank.json_agent())
    asyncio.run(cancel())
    assert bank.json_agent(answer("ok")).resume("r") == "ok"


@pytest.mark.parametrize("events", [1, 2, 3])
def test_a_closed_stream_can_be_resumed_as_a_stream(bank, events):
    def reply(messages):
        return code("final_answer(done)" if len(messages) > 2 else "done = [pay(1), pay(2)]")

    with closing(bank.code_agent(reply, reply).run("Pay.", run_id="r", stream=True)) as stream:
        list(islice(stream, events))
    *_, final = bank.code_agent(reply, reply).resume("r", stream=True)
    assert (final.output, bank.paid) == (["paid 1", "paid 2"], [1, 2])


def test_a_budget_counts_what_helpers_spent_before_the_restart(store_url, resume):
    bank = Bank(store_url)

    def team(manager=(), clerk=(), tokens=45):
        helper = bank.code_agent(*clerk, name="clerk")
        return bank.code_agent(*manager, managed_agents=[helper], budget=Budget(tokens=tokens))

    with pytest.raises(BudgetExceeded, match="45 of 45 tokens"):
        team(["pay(1)\nfinal_answer(clerk('Go.'))"], ["a = pay(2)", "b = pay(3)"]).run("Pay.", run_id="r")
    assert SQLStore(store_url).load("r").state == "budget_exceeded"
    with pytest.raises(BudgetExceeded, match="45 of 45 tokens"):
        resume(team(), "r")
    result = resume(team((), ["final_answer(a + b)"]), "r", budget=Budget(tokens=46), return_full_result=True)
    assert "paid 2paid 3" in result.output
    assert (result.token_usage.total_tokens, bank.paid) == (60, [1, 2, 3])


def test_seconds_run_out_in_a_request_and_stay_spent(bank):
    released = threading.Event()
    agent = bank.json_agent(lambda messages: released.wait(60), budget=Budget(seconds=0.2))
    with pytest.raises(BudgetExceeded):
        agent.run("Wait.", run_id="r")
    released.set()
    with pytest.raises(BudgetExceeded):
        bank.json_agent(answer("too soon"), budget=Budget(seconds=0.2)).resume("r")
    assert bank.json_agent(answer("ok")).resume("r", budget=Budget(seconds=600)) == "ok"


def test_steps_stay_spent(bank):
    break_off(bank.json_agent(tool_call("pay", amount=1), tool_call("pay", amount=2)), max_steps=3)
    result = bank.json_agent(tool_call("pay", amount=3), "my best guess").resume("r", return_full_result=True)
    assert (result.output, result.state) == ("my best guess", "max_steps_error")


def test_a_live_object_is_given_again_and_not_used_twice(bank):
    ledger = sqlite3.connect(":memory:", check_same_thread=False)
    ledger.execute("CREATE TABLE entries (n)")
    block = "for n in (1, 100):\n    pay(n)\n    db.execute('INSERT INTO entries VALUES (?)', [n])"
    paused(bank.code_agent(block).run, "Pay.", run_id="r", additional_args={"db": ledger})
    with pytest.raises(StoreError, match="given db, which cannot be stored: pass additional_args="):
        bank.code_agent().resume("r", approve=True)
    agent = bank.code_agent("final_answer(db.execute('SELECT n FROM entries').fetchall())")
    assert agent.resume("r", approve=True, additional_args={"db": ledger}) == [(1,), (100,)]
    assert bank.notices == []


def test_a_tools_live_result_replays_and_then_says_that_it_is_gone(bank):
    from pydantic import BaseModel

    class Quote(BaseModel):
        price: int
        vendor: str

    def quote() -> object:
        """Get a quote."""
        return Quote(price=5, vendor="ink shop")

    def accept(offer: object) -> str:
        """Accept a quote."""
        return offer.vendor

    tools = [quote, accept]
    break_off(bank.code_agent("q = quote()\nprice = q.price\nprint(accept(q))", tools=tools))
    agent = bank.code_agent("print(q.vendor)", "final_answer(price)", tools=tools)
    assert (agent.resume("r"), bank.notices) == (5, [])
    assert "Quote did not survive" in seen(agent)


def test_a_tools_dataclass_reaches_the_next_tool(bank):
    def add_up() -> Report:
        """Add up."""
        return Report(100)

    def file(report: Report) -> bool:
        """File a report."""
        return report == Report(100)

    tools = [add_up, file]
    paused(bank.code_agent("r = add_up()\npay(r.total)\nfinal_answer(file(r))", tools=tools).run, "Go.", run_id="r")
    assert bank.code_agent(tools=tools).resume("r", approve=True) is True


def test_images_come_back_but_not_those_that_had_left_the_view(bank):
    from PIL import Image

    class Camera(Tool):
        name, description, inputs, output_type, shown_images = "camera", "Look.", {}, "image", 1
        shades = iter(range(1, 9))

        def forward(self):
            return Image.new("L", (2, 2), next(self.shades))

    def shades(agent):
        parts = (part for each in agent.model.requests[-1].messages for part in each.content or ())
        return [part["image"].getpixel((0, 0)) for part in parts if "image" in part]

    look = tool_call("camera")
    break_off(first := bank.json_agent(look, look, tools=[Camera()]), images=[Image.new("L", (2, 2), 9)])
    assert shades(first) == [9, 2]
    agent = bank.json_agent(look, tool_call("final_answer", answer="image_1_1.png"), tools=[Camera()])
    assert agent.resume("r").getpixel((0, 0)) == 1
    assert shades(agent) == [9, 3]
    assert bank.json_agent().resume("r").getpixel((0, 0)) == 1


@pytest.mark.parametrize("strategy", ["trim", "window", "summary"])
def test_a_compacted_history_comes_back_as_it_was_sent(bank, strategy):
    summaries = []

    def agent(steps):
        blocks = iter([code(f"print('{step} ' * 400)") for step in range(steps)])

        def reply(messages):
            if "final_answer" not in messages[0].text:
                summaries.append(messages)
                return "A summary."
            return next(blocks, ModelError("no more replies"))

        return bank.code_agent(*[reply] * 99, context_tokens=2500, context_strategy=strategy)

    break_off(first := agent(12))
    written = len(summaries)
    with pytest.raises(ModelError):
        (second := agent(0)).resume("r")
    assert (seen(second), len(summaries), bool(written)) == (seen(first), written, strategy == "summary")
    assert "1 " * 400 not in seen(second)
    assert SQLStore(bank.store).load("r").steps[2].observations.startswith("1 " * 399)


def test_no_key_is_stored(bank):
    class Client:
        def __repr__(self):
            return "Client()"

        key = "secret-of-the-client"

    agent = bank.code_agent("final_answer(1)", executor_kwargs={"env": {"TOKEN": "secret-of-the-sandbox"}})
    agent.model.api_key = "secret-of-the-model"
    metadata = {"team": "billing", "model": {"api_key": "secret-of-the-caller"}}
    agent.run("Go.", run_id="r", metadata=metadata, additional_args={"client": Client()})
    assert "secret-of" not in str(contents(bank.store))
    assert SQLStore(bank.store).load("r").metadata == {"team": "billing", "model": {}}

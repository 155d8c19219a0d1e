"""People in the loop: which request a decision is for, questions, and keys for tools."""

import pickle

import pytest
from store_helpers import answer, paused, seen

from ferrule import SQLStore, hookimpl, tool
from ferrule.approvals import Verdict
from ferrule.errors import AgentInterrupted, ConfigurationError, RunNotFound, RunPaused, RunWaiting, StaleDecision
from ferrule.flow import Call
from ferrule.runs import idempotency_key
from ferrule.testing import tool_call


def test_an_approval_that_is_sent_twice_does_not_approve_the_next_call(bank, resume):
    first = paused(bank.code_agent("pay(100)\npay(9000)\nfinal_answer(0)").run, "Go.", run_id="r")
    second = paused(resume, bank.code_agent(), "r", approve=True, request_id=first.id)
    records = len(SQLStore(bank.store).read("r"))
    with pytest.raises(StaleDecision, match=f"Nothing was changed. It waits for {second.id}"):
        resume(bank.code_agent(), "r", approve=True, request_id=first.id)
    assert (bank.paid, len(SQLStore(bank.store).read("r"))) == ([100], records)
    assert resume(bank.code_agent(), "r", approve=True, request_id=second.id) == 0
    with pytest.raises(StaleDecision, match="waits for nothing"):
        resume(bank.code_agent(), "r", approve=False, request_id=second.id)


def test_a_request_keeps_its_id_while_it_waits_and_no_other_has_it(bank):
    requests = [paused(bank.code_agent("pay(100)").run, "Go.", run_id=name) for name in "rs"]
    assert paused(bank.code_agent().resume, "r").id == SQLStore(bank.store).load("r").pending.id == requests[0].id
    with pytest.raises(StaleDecision):
        bank.code_agent().resume("r", approve=True, request_id=requests[1].id)


def test_calls_that_wait_together_are_listed_and_decided_together(bank):
    with pytest.raises(RunPaused) as pause:
        bank.json_agent([tool_call("pay", amount=n) for n in (100, 200, 300)]).run("Go.", run_id="r")
    ids = {request.arguments["amount"]: request.id for request in pause.value.requests}
    assert list(ids) == [100, 200, 300]
    assert pickle.loads(pickle.dumps(pause.value)).requests == SQLStore(bank.store).load("r").requests
    left = paused(bank.json_agent().resume, "r", decisions={ids[200]: True, ids[300]: Verdict.deny("too much")})
    assert (left.id, bank.paid) == (ids[100], [200])
    assert (resumed := bank.json_agent(answer(1))).resume("r", approve=True, request_id=left.id) == 1
    assert (bank.paid, "too much" in seen(resumed)) == ([200, 100], True)


def test_a_question_pauses_the_run_until_it_is_answered(bank, resume):
    question = paused(
        bank.code_agent("final_answer(ask_user('Where?') + '!')", tools=["ask_user"]).run, "Go.", run_id="r"
    )
    assert (question.kind, str(question)) == ("question", "Where?")
    with pytest.raises(ConfigurationError, match="give answer="):
        resume(bank.code_agent(tools=["ask_user"]), "r", approve=True)
    assert resume(bank.code_agent(tools=["ask_user"]), "r", answer="Oslo", request_id=question.id) == "Oslo!"


def test_an_answer_never_approves_a_call(bank):
    paused(bank.code_agent("pay(100)").run, "Go.", run_id="r")
    with pytest.raises(ConfigurationError, match="give approve="):
        bank.code_agent().resume("r", answer="no")
    assert bank.paid == []


@pytest.mark.parametrize(
    ("said", "heard"),
    [("Oslo", "Oslo"), (Verdict.reply("Rome"), "Rome"), (False, "gave no answer"), (True, "nobody can be asked")],
)
def test_an_approver_is_asked_a_question_at_once(bank, said, heard):
    replies = tool_call("ask_user", question="Where?"), answer(1)
    (agent := bank.json_agent(*replies, tools=["ask_user"], approver=lambda _: said, store=None)).run("Go.")
    assert heard in seen(agent)


def test_an_idempotency_key_is_the_same_on_each_attempt_at_one_call(bank):
    keys = []

    @tool(idempotent=True)
    def send() -> None:
        """Send."""
        keys.append(idempotency_key())
        if len(keys) == 1:
            raise KeyboardInterrupt

    with pytest.raises((KeyboardInterrupt, AgentInterrupted)):
        bank.code_agent("send()\nsend()\nfinal_answer(0)", tools=[send]).run("Go.", run_id="r")
    bank.code_agent(tools=[send]).resume("r")
    SQLStore(bank.store).delete("r")
    bank.code_agent("send()\nfinal_answer(0)", tools=[send]).run("Go.", run_id="r")
    assert (keys[0] == keys[1], len(set(keys)), idempotency_key()) == (True, 3, None)


def test_unknown_and_paused_runs_have_errors_of_their_own(bank):
    paused(bank.code_agent("pay(100)").run, "Go.", run_id="r")
    with pytest.raises(RunNotFound):
        bank.code_agent().resume("other")
    with pytest.raises(RunWaiting):
        bank.code_agent().run("More.", run_id="r", reset=False)


def test_a_resumed_step_is_offered_the_tools_that_it_began_with(bank):
    def look_up() -> str:
        """Look up, once."""
        return "found"

    class OnceForAdmins:
        @hookimpl
        def provide_tools(self, run):
            return [look_up] if run.options.metadata == {"role": "admin"} and not run.plugin_state("once") else None

        @hookimpl
        def wrap_tool_call(self, call, run):
            run.plugin_state("once")["used"] = True
            return (yield call)

    block = "final_answer([look_up(), pay(100)])"
    paused(bank.code_agent(block, plugins=[OnceForAdmins()]).run, "Go.", run_id="r", metadata={"role": "admin"})
    assert bank.code_agent(plugins=[OnceForAdmins()]).resume("r", approve=True) == ["found", "paid 100"]


def test_a_key_that_would_give_another_calls_result_is_refused(bank):
    class Tagging:
        @hookimpl
        def wrap_tool_call(self, call, run):
            yield from run.once(f"{call.key}.tag", Call(str))
            yield from run.once("tag", Call(str))
            return (yield call)

    with pytest.raises(ValueError, match="'tag' twice"):
        bank.code_agent("pay(1)\npay(2)", plugins=[Tagging()]).run("Go.")
    assert bank.paid == [1]

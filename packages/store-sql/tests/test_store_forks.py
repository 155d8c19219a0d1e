"""A run that begins as another did, and one that is replayed as a test."""

import pytest
from store_helpers import Bank, answer, paused, seen

from ferrule import SQLStore, hookimpl
from ferrule.errors import ConfigurationError, RunNotFound, StoreError
from ferrule.testing import replay_run, tool_call

STEPS = ["n = 1\npay(1)\nopen('f', 'w').write('one')", "n = 2\npay(2)\nopen('f', 'w').write('two')", "final_answer(n)"]
STATE = "import os\nfinal_answer([globals().get('n'), open('f').read() if os.path.exists('f') else None])"


@pytest.mark.parametrize(("step", "state"), [(0, [None, None]), (1, [1, "one"]), (2, [2, "two"])])
def test_a_fork_has_the_state_after_its_step_and_calls_no_tool_again(store_url, step, state):
    bank, store = Bank(store_url), SQLStore(store_url)
    bank.code_agent(*STEPS).run("Go.", run_id="r")
    original, agent = store.read("r"), bank.code_agent(STATE)
    branch = agent.fork("r", step=step)
    assert (store.read("r"), store.delete("r")) == (original, None)
    assert (agent.resume(branch), bank.paid, "n = 2" in seen(agent)) == (state, [1, 2], step == 2)


def test_a_fork_takes_a_new_message_and_steps_count_through_the_conversation(bank):
    agent = bank.code_agent(*STEPS, "n = 4\nfinal_answer(n)", STATE, STATE)
    agent.run("Go.", run_id="r")
    agent.run("More.", reset=False)
    branch = agent.fork("r", step=3, new_id="branch")
    assert (SQLStore(bank.store).load(branch).state, agent.resume(branch)) == ("success", 2)
    assert agent.run("Instead.", run_id=branch, reset=False) == [2, "two"]
    assert "More." not in seen(agent)
    assert agent.run("And?", run_id="r", reset=False) == [4, "two"]


def test_a_fork_of_a_paused_run_does_not_wait(bank):
    paused(bank.code_agent(STEPS[0], "pay(100)").run, "Go.", run_id="r")
    agent = bank.code_agent(STATE)
    assert (agent.resume(agent.fork("r")), bank.paid) == ([1, "one"], [1])


@pytest.mark.parametrize("change", ["open('{}/a', 'w').write('x')", "import os\nos.system('echo > {}/a')"])
def test_a_fork_that_would_roll_back_the_callers_files_is_refused(bank, tmp_path, change):
    (out := tmp_path / "out").mkdir()
    agent = bank.code_agent("n = 1", change.format(out), "final_answer(n)", executor_kwargs={"write": [out]})
    agent.run("Go.", run_id="r")
    with pytest.raises(StoreError, match="cannot be rolled back"):
        agent.fork("r", step=1)
    assert SQLStore(bank.store).load(agent.fork("r", step=2)).state == "unfinished"


def test_a_wrong_fork_says_what_would_be_right(bank):
    (agent := bank.code_agent(*STEPS)).run("Go.", run_id="r")
    with pytest.raises(ConfigurationError, match="has 3 steps"):
        agent.fork("r", step=4)
    with pytest.raises(RunNotFound):
        agent.fork("other")
    with pytest.raises(StoreError, match="already exists"):
        agent.fork("r", new_id="r")


def test_a_stored_conversation_replays_with_no_model_and_no_tool(bank):
    helper = bank.json_agent(tool_call("pay", amount=3), answer("done"), name="helper")
    blocks = [
        *STEPS,
        "import random\nprint(random.random(), pay(100), helper('Pay.'))",
        "final_answer(open('f').read())",
    ]
    first = bank.code_agent(*blocks, managed_agents=[helper], approver=lambda _: True)
    first.run("Go.", run_id="r")
    first.run("More.", reset=False)
    records, again = SQLStore(bank.store).read("r"), bank.code_agent(managed_agents=[bank.json_agent(name="helper")])
    assert replay_run(again, "r") == "two"
    assert (bank.paid, again.model.requests, SQLStore(bank.store).read("r")) == ([1, 2, 100, 3], [], records)


class Shouting:
    @hookimpl
    def prepare_observation(self, observation):
        return observation.upper()


@pytest.mark.parametrize(
    ("change", "report"),
    [
        ({"executor_kwargs": {"env": {"N": "2"}}}, "Step 1 has other"),
        ({"plugins": [Shouting()]}, "(?s)Step 1 has other observations.*Was: paid 1.*Now: PAID 1"),
        ({"final_answer_checks": [lambda *_: False]}, "(?s)Step 2 has other errors.*rejected"),
    ],
)
def test_a_replay_names_the_first_step_that_differs(bank, change, report):
    options = {"executor_kwargs": {"env": {"N": "1"}}}
    bank.code_agent("import os\nprint(pay(int(os.environ['N'])))", "final_answer(1)", **options).run("Go.", run_id="r")
    with pytest.raises(AssertionError, match=report):
        replay_run(bank.code_agent(**options | change), "r")
    assert bank.paid == [1]

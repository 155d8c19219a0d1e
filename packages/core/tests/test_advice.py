"""What the model is told along with an error in its code."""

from collections import namedtuple
from dataclasses import make_dataclass

import pytest
from core_helpers import add, code_agent

from ferrule import hookimpl, tool


@tool
def read_table(name: str) -> str:
    """Read a table as text.

    It has a header.
    """
    return "name,age\n" + "Ada,41\n" * 10_000


def first_error(driver, block, **options):
    with code_agent([block, "final_answer(0)"], additional_authorized_imports=[], **options) as agent:
        driver.run(agent, "task")
    assert str(agent.memory.steps[1].error) in agent.model.requests[1].messages[-1].text
    return str(agent.memory.steps[1].error)


@pytest.mark.parametrize("block", ["open('table.csv')", "import csv", "load_table('x')"])
def test_code_that_looks_for_what_is_not_there_is_pointed_to_the_tools(driver, block):
    error = first_error(driver, block, tools=[read_table])
    assert "functions:\n- read_table(name: str) -> str: Read a table as text.\nCall one of them" in error


@pytest.mark.parametrize(
    ("block", "tools"),
    [("read_table('x')\n1 / 0", [read_table]), ("import csv\nread_table('x')", [read_table]), ("unknown", [])],
)
def test_no_advice_where_it_would_not_help(driver, block, tools):
    assert "Error: " in first_error(driver, block, tools=tools).splitlines()[-1]


def test_a_long_list_of_tools_is_cut(driver):
    tools = [tool(name=f"tool_{number}")(read_table.function) for number in range(25)]
    error = first_error(driver, "unknown", tools=tools)
    assert (error.count("- tool_"), error.splitlines()[-2]) == (10, "- and 15 more")


def test_the_latest_results_show_their_real_form_in_brief(driver):
    error = first_error(driver, "add(1, 1)\nadd(2, 2)\nread_table('x')['age']", tools=[add, read_table])
    earlier, latest = error.splitlines()[-2:]
    assert earlier == "add had returned: 4"
    assert latest.startswith(r"read_table had returned: str of length 70,009, beginning 'name,age\nAda,41")
    assert len(error) < 1000
    assert "returned: 2" not in error


def test_credentials_are_left_out(driver):
    def get_token() -> str:
        return "hunter2"

    def get_account() -> dict:
        return {"user": "ada", "password": "hunter2"}

    error = first_error(driver, "get_token()\nget_account()['name']", tools=[get_token, get_account])
    assert error.endswith("KeyError: 'name'\nget_account had returned: {'user': 'ada'}")


@pytest.mark.parametrize(
    "result",
    [
        "user=ada\ntoken=hunter2",
        "user,password\nada,hunter2",
        "Bearer hunter2",
        {"url": "postgresql://ada:hunter2@db/shop"},
        "postgresql://ada:hunter2:two@db/shop",
        ({"api_key": "hunter2"},),
        [("password", "hunter2")],
        namedtuple("Login", "user secret")("ada", "hunter2"),
        make_dataclass("Login", ["notes", "token"])("n" * 300, "x" * 300 + "hunter2"),
    ],
    ids=range(9),
)
def test_a_result_with_a_credential_that_cannot_be_cut_out_is_not_shown(driver, result):
    def fetch():
        return result

    error = first_error(driver, "add(1, 1)\nfetch()\n{}['name']", tools=[add, fetch])
    assert error.endswith("KeyError: 'name'\nadd had returned: 2")


def test_a_tool_s_error_names_its_type_once(driver):
    def price(product: str) -> int:
        raise LookupError(f"no {product}")

    assert first_error(driver, "price('rug')", tools=[price]).endswith("\nLookupError: price failed: no rug")


def test_plugins_can_redact_the_results(driver):
    class Redact:
        @hookimpl
        def prepare_observation(self, observation):
            return observation.replace("Ada", "[name]")

    error = first_error(driver, "read_table('x')['age']", tools=[read_table], plugins=[Redact()])
    assert "[name],41" in error
    assert "Ada" not in error

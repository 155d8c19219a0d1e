"""What a served agent gives besides its answer, with real sandboxes."""

import asyncio
import re
import threading
from base64 import b64decode

from mcp import Client

from ferrule import CodeAgent, tool
from ferrule.testing import ScriptedModel, code
from ferrule_tools_mcp import agent_server


def results_of(*blocks, tools=(), **options):
    """Each block is a task of its own, and they run at once."""
    model = ScriptedModel(lambda messages: code(messages[-1].text.removeprefix("Task: ")))

    async def ask(agent):
        async with Client(agent_server(agent)) as client:
            return await asyncio.gather(*(client.call_tool("run_agent", {"task": block}) for block in blocks))

    with CodeAgent(tools, model, verbosity_level=-1, max_steps=1, **options) as agent:
        return asyncio.run(ask(agent))


def files_in(result):
    resources = [block.resource for block in result.content if block.type == "resource"]
    return {each.uri: each.text if hasattr(each, "text") else b64decode(each.blob) for each in resources}


def words_in(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def test_files_follow_the_answer():
    (result,) = results_of(
        "from pathlib import Path\nPath('å b.csv').write_bytes(b'a\\r\\n')\nPath('c.png').write_bytes(b'\\x89PNG')\n"
        "final_answer(Path('c.png'))"
    )
    assert (result.content[0].text, result.structured_content) == ("c.png", {"result": "c.png"})
    assert files_in(result) == {"ferrule:///files/%C3%A5%20b.csv": "a\r\n", "ferrule:///files/c.png": b"\x89PNG"}


def test_each_of_several_calls_gets_only_its_own_files():
    barrier = threading.Barrier(3)

    @tool
    def meet() -> None:
        """Wait for the others."""
        barrier.wait(200)

    blocks = [f"open('own.txt', 'w').write('{name}')\nmeet()\nfinal_answer(1)" for name in "ab"]
    results = results_of(*blocks, "meet()\nfinal_answer(1)", tools=[meet])
    assert [list(files_in(result).values()) for result in results] == [["a"], ["b"], []]


def test_what_does_not_fit_is_named(tmp_path):
    many = "for n in range(21): open(f'{n}.txt', 'w').write('x' * n)\nfinal_answer(1)"
    large = "for n in (5, 6): open(f'{n}.bin', 'wb').write(bytes(n << 20))\nfinal_answer(1)"
    first, second = results_of(many, large, output_dir=tmp_path)
    assert (len(files_in(first)), list(files_in(second))) == (20, ["ferrule:///files/5.bin"])
    assert "10 MB: '20.txt'." in words_in(first)
    assert repr(str(tmp_path / "6.bin")) in words_in(second)


def test_changes_come_as_a_diff_and_are_not_applied(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "a.txt").write_text("old\n")
    block = "open('a.txt', 'w').write('new\\n')\nfinal_answer('fixed')"
    (result,) = results_of(block, workspace=project, store=f"sqlite:///{tmp_path}/runs.db")
    assert "-old\n+new\n" in files_in(result)["ferrule:///changes.diff"]
    assert re.search(r"not applied.*`ferrule apply \w+`", words_in(result))
    assert (project / "a.txt").read_text() == "old\n"


def test_a_question_names_its_request(tmp_path):
    options = {"tools": ["ask_user"], "store": f"sqlite:///{tmp_path}/runs.db"}
    (result,) = results_of("final_answer(ask_user('Where?'))", **options)
    run_id, request_id = re.search(r"Where\?.*resume (\w+) --request-id (\w+) --answer", words_in(result)).groups()
    with CodeAgent(model=ScriptedModel([]), verbosity_level=-1, **options) as agent:
        assert agent.resume(run_id, request_id=request_id, answer="Oslo") == "Oslo"

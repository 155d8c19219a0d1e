import base64
import io
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from ferrule import CodeAgent, RunPaused, ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_cli import main

STORE = "sqlite:///runs.db"
RED = Image.new("RGB", (3, 2), "red")
MARKUP = "<script>x</script> ![a](http://127.0.0.1/a.png)\n````\n# $1 <b>\x1b[2J\ud800"


@tool
def photo() -> Image.Image:
    """Take a photo."""
    return RED


@tool(requires_approval=True)
def pay(amount: int) -> str:
    """Pay."""
    return "paid"


photo.shown_images = 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def agent(*replies, kind=CodeAgent, **options):
    place = {"description": "Helps."} if "name" in options else {"store": STORE}
    return kind([photo, pay], ScriptedModel(replies), verbosity_level=-1, **place, **options)


def exported():
    assert main(["export", "--notebook", "r", "--store", STORE, "--out", "r.ipynb"]) == 0
    notebook = nbformat.read("r.ipynb", as_version=nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    return notebook


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code" and "setup" not in cell.metadata.tags]


def prose(notebook):
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def pixels(bundle):
    return Image.open(io.BytesIO(base64.b64decode(bundle["image/png"]))).tobytes()


def test_blocks_become_cells_with_their_outputs():
    blocks = ["x = 20\nprint('set')\nx + 1", "print('before')\n1 / 0", "photo()", "final_answer(x * 2)"]
    agent("The plan.", *(f"I think.\n{code(block)}" for block in blocks), planning_interval=9).run(
        "Count.", images=[RED], run_id="r"
    )
    notebook = exported()
    first, failed, shot, last = cells = code_cells(notebook)
    assert [cell.source for cell in cells] == blocks
    assert (first.outputs[0].text, first.outputs[1].data) == ("set\n", {"text/plain": "21"})
    assert (failed.outputs[0].text, failed.metadata.tags) == ("before\n", ["raises-exception"])
    assert "ZeroDivisionError" in failed.outputs[1].evalue
    assert [pixels(output.data) for output in shot.outputs] == [RED.tobytes()]
    assert [output.data for output in last.outputs] == [{"text/plain": "40"}]
    assert pixels(notebook.cells[2].attachments["image-1.png"]) == RED.tobytes()
    assert all(text in prose(notebook) for text in ("Count.", "The plan.", "I think.", "## Answer\n\n```text\n40"))

    variables = {}
    for cell in (notebook.cells[1], first):
        exec(cell.source, variables)
    assert eval(last.source, variables) == 40


def test_what_people_and_models_wrote_stays_text():
    table = "import pandas\npandas.DataFrame({'<i>': ['<script>']})"
    replies = [f"<img src=x>\n{code(table)}", code(f"print({MARKUP!r})\nfinal_answer({MARKUP!r})")]
    agent(*replies, additional_authorized_imports=["pandas"]).run(MARKUP, run_id="r")
    notebook = exported()
    page = MarkdownIt().render(prose(notebook)) + code_cells(notebook)[0].outputs[0].data["text/html"]
    assert (page.count("&lt;script&gt;"), page.count("<h1>")) == (3, 1)
    assert not any(markup in page for markup in ("<script", "<img", "<b>", "<i>", "\x1b"))
    assert code_cells(notebook)[1].outputs[0].text.endswith("\\x1b[2J\\ud800\n")


def test_json_calls_are_written_as_python():
    replies = [tool_call("photo"), tool_call("quit()#", **{"a-b": 1}), tool_call("final_answer", answer="ok")]
    agent(*replies, kind=ToolCallingAgent).run("Look.", run_id="r")
    shot, unknown, _ = cells = code_cells(exported())
    assert [cell.source for cell in cells] == [
        "photo()",
        "globals()['quit()#'](**{'a-b': 1})",
        "final_answer(answer='ok')",
    ]
    assert (pixels(shot.outputs[-1].data), unknown.outputs[0].ename) == (RED.tobytes(), "AgentToolCallError")


def test_code_that_was_refused_is_no_code_cell():
    replies = code("erase()"), code("final_answer(1)")
    agent(*replies, review_code=True, approver=lambda request: "erase" not in str(request)).run("Go.", run_id="r")
    notebook = exported()
    assert [cell.source for cell in code_cells(notebook)] == ["final_answer(1)"]
    assert "erase()" in prose(notebook)


def test_a_run_that_waits_inside_a_helper():
    clerk = agent(code("print('checked')"), code("pay(5)"), name="clerk")
    with pytest.raises(RunPaused):
        agent(code("clerk('Settle.')"), managed_agents=[clerk]).run("Go.", run_id="r")
    notebook = exported()
    assert [cell.outputs[0].text for cell in code_cells(notebook)] == ["checked\n"]
    assert all(text in prose(notebook) for text in ("clerk('Settle.')", "pay(5)", "## Paused", "pay(amount=5)"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "holds one run"),
        (["r", "--run", "other"], "holds one run"),
        (["r", "--only-correct"], "holds one run"),
        (["typo", "--out", "r.ipynb"], "'typo' is not in the store"),
        (["r", "--out", "runs.db"], "would destroy"),
    ],
)
def test_bad_usage_writes_nothing(words, message, capsys):
    agent(tool_call("final_answer", answer=1), kind=ToolCallingAgent).run("Go.", run_id="r")
    assert main(["export", "--notebook", "--store", STORE, *words]) != 0
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["runs.db"]
    assert main(["export", "--notebook", "--run", "r", "--store", STORE]) == 0
    nbformat.validate(nbformat.reads(capsys.readouterr().out, as_version=4))


def test_each_block_shows_the_image_files_as_it_saved_them():
    def save(name, colour):
        return f"from PIL import Image\nImage.new('RGB', (3, 2), {colour!r}).save({name!r})\n"

    helper = agent(code(save("own.png", "green") + "final_answer(1)"), name="painter")
    blocks = [
        save("chart.png", "red") + "open('big.png', 'wb').write(bytes(10_000_001))\nprint('drawn')",
        "open('notes.svg', 'w').write('<svg/>')\npainter('Paint')\nprint('no image')",
        save("chart.png", "blue") + "final_answer('done')",
    ]
    with agent(*map(code, blocks), managed_agents=[helper]) as solver:
        solver.run("Draw", run_id="r")
    shown = [
        [each.data for each in cell.outputs if each.output_type == "display_data"] for cell in code_cells(exported())
    ]
    assert [[pixels(bundle)[:3] for bundle in cell if "image/png" in bundle] for cell in shown] == [
        [b"\xff\0\0"],
        [],
        [b"\0\x80\0"],
        [b"\0\0\xff"],
    ]
    assert shown[0][0] == {"text/plain": "<big.png, left out to keep the notebook small>"}

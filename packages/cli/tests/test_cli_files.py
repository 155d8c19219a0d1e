import tempfile
from pathlib import Path

import pytest

from ferrule.testing import code
from ferrule_cli import ExitCode
from ferrule_conformance.chat_server import Fault

DONE = code("final_answer('done')")


def writes(name, text, then="final_answer('done')"):
    making = f"from pathlib import Path\nmade = Path({name!r})\nmade.parent.mkdir(exist_ok=True)"
    return code(f"{making}\nmade.write_text({text!r})\n{then}")


def contents(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize("flags", [[], ["--no-store"], ["--no-checkpoints"], ["-q"]])
def test_files_are_saved_and_listed_and_overwrite_nothing(ferrule, server, model, flags):
    server.queue(writes("charts/a.txt", "first"), writes("charts/a.txt", "second"))
    first, second = ferrule("run", "Go", *flags, *model), ferrule("run", "Go", *flags, *model)
    assert (first.code, first.out) == (0, "done\n")
    assert first.err.endswith("Saved ferrule-output/charts/a.txt\n")
    assert second.err.endswith("Saved ferrule-output/charts/a-2.txt\n")
    assert contents("ferrule-output") == {"charts/a.txt": "first", "charts/a-2.txt": "second"}


def test_no_directory_is_made_without_a_file(ferrule, server, model):
    server.queue(code("final_answer(open('sales.csv').read())"))
    assert "Saved" not in ferrule("run", "Go", *model).err
    assert not Path("ferrule-output").exists()


def test_json_and_the_paths_of_an_answer_lead_to_the_saved_files(ferrule, server, model, folder):
    server.queue(writes("charts/a.txt", "made", "final_answer({'one': [made], 'all': made.parent})"))
    result = ferrule("run", "Go", "--json", "--output-dir", "out", *model).json
    saved = str(folder / "out" / "charts" / "a.txt")
    assert (result["files"], result["output"]["one"]) == ({"charts/a.txt": saved}, [saved])
    assert contents(result["output"]["all"]) == {"a.txt": "made"}


def test_a_failed_run_keeps_its_files(ferrule, server, model):
    server.queue(writes("a.txt", "made", ""), Fault(400))
    assert ferrule("run", "Go", "--no-store", *model).code == ExitCode.FAILED
    assert contents("ferrule-output") == {"a.txt": "made"}


def test_a_resumed_run_saves_its_files_once_they_are_done_and_again_when_asked(ferrule, server, model, folder):
    server.queue(writes("a.txt", "half", "made.write_text(pay('a'))\nfinal_answer(made)"))
    ferrule("run", "Go", "--run-id", "r", "--tools", "bank:pay", "--output-dir", "out", *model)
    assert not Path("out").exists()
    for _ in range(2):
        assert ferrule("resume", "r", "--approve").out == f"{folder / 'out' / 'a.txt'}\n"
    ferrule("resume", "r", "--output-dir", "again")
    assert contents("out") == contents("again") == {"a.txt": "paid a"}


def test_a_chat_saves_the_files_of_each_message(ferrule, server, model):
    server.queue(writes("a.txt", "one"), DONE, writes("a.txt", "two"))
    assert ferrule("chat", *model, stdin=b"One\nNothing\nTwo\n").err.count("Saved") == 2
    assert contents("ferrule-output") == {"a.txt": "one", "a-2.txt": "two"}


def test_a_directory_that_cannot_be_written_loses_nothing(ferrule, server, model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    server.queue(writes("a.txt", "made"))
    assert ferrule("run", "Go", "--output-dir", "sales.csv", *model).code == ExitCode.USAGE
    result = ferrule("run", "Go", "--no-store", "--json", "--output-dir", "sales.csv/below", *model)
    assert (result.code, result.json["output"], "cannot be saved" in result.err) == (ExitCode.FAILED, "done", True)
    assert Path(result.json["files"]["a.txt"]).read_text() == "made"


def test_names_stay_text_and_a_long_list_is_cut(ferrule, server, model):
    server.queue(code("for n in range(25):\n    open(f'{n}\\x1b[2J.txt', 'w').close()\nfinal_answer(1)"))
    shown = ferrule("run", "Go", "-q", *model).err
    assert ("\x1b" in shown, shown.count("\\x1b[2J.txt"), "Saved 5 more" in shown) == (False, 20, True)
    assert len(contents("ferrule-output")) == 25


def test_the_config_file_names_the_directory_and_the_flag_overrides_it(ferrule, server, model):
    Path("agent.yaml").write_text("output_dir: from-file\ncheckpoints: false")
    server.default = writes("a.txt", "made")
    ferrule("run", "Go", "--config", "agent.yaml", "--run-id", "r", *model)
    ferrule("run", "Go", "--config", "agent.yaml", "--output-dir", "from-flag", *model)
    assert contents("from-file") == contents("from-flag") == {"a.txt": "made"}
    assert "Saved" not in ferrule("resume", "r").err

import os
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from local_helpers import attempt, lacking, on_linux, on_posix

from ferrule import CodeAgent, tool
from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError, ModelError, RunPaused
from ferrule.events import Notice
from ferrule.executors import Tape
from ferrule.testing import ScriptedModel, code
from ferrule_executor_local import LocalPythonExecutor, _directories


@pytest.fixture
def project(tmp_path):
    for name in ("sales é.csv", "data/2024/q1.csv", "app/main.py", "app/.env", ".env", ".git/config", "../outside"):
        path = tmp_path / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)
    for name, target in (("shortcut", "data/2024/q1.csv"), ("leak", ".env"), ("escape", "../outside")):
        (tmp_path / "project" / name).symlink_to(target)
    return tmp_path / "project"


@on_linux
def test_a_folder_is_read_without_its_hidden_files(sandbox, project):
    executor = sandbox(folder=project)
    found = executor("import os, pathlib\nsorted(p.name for p in pathlib.Path().rglob('*.*'))").output
    assert found == ["main.py", "q1.csv", "sales é.csv"]
    for name in ("sales é.csv", "shortcut", str(project / "app/main.py")):
        assert attempt(executor, f"open({name!r})") == "done"
    assert executor(f"os.listdir({str(project / 'data')!r})").output == ["2024"]
    for name in ("leak", "escape", *(str(project / name) for name in (".env", "app/.env", ".git/config"))):
        assert attempt(executor, f"open({name!r})") == "PermissionError"
    assert attempt(executor, "open('sales é.csv', 'w')") == "PermissionError"
    executor("open('data/new.csv', 'w').write('new')")
    assert (executor.scratch / "data/new.csv").read_text() == "new"
    executor.cleanup()
    assert os.listdir(project / "data") == ["2024"]
    assert (project / "data/2024/q1.csv").exists()


@pytest.mark.parametrize("writable", [".", "data"])
@on_posix
def test_relative_paths_reach_a_writable_part_of_the_folder(sandbox, project, writable):
    sandbox(folder=project, write=[project / writable])("open('data/2024/q2.csv', 'w').write(open('shortcut').read())")
    assert (project / "data/2024/q2.csv").read_text() == "q1.csv"


@pytest.mark.parametrize(
    ("read", "write"),
    [(["."], ["data"]), (["app/main.py"], ["data/2024", "./data"]), (["app"], ["data/2024"]), ([], ["."])],
)
@on_posix
def test_relative_grants_work_as_relative_paths_in_code(sandbox, project, monkeypatch, read, write):
    monkeypatch.chdir(project)
    sandbox(read=read, write=write)("open('data/2024/copy', 'w').write(open('app/main.py').read())")
    assert (project / "data/2024/copy").read_text() == "main.py"


@pytest.mark.parametrize("grant", [{}, {"write": ["data/a.csv"]}, {"write": ["data"]}, {"read": ["data"]}])
def test_without_the_right_to_link_files_are_copied_unless_that_would_lose_something(
    sandbox, tmp_path, monkeypatch, grant
):
    def refuse_as_windows_does(*_):
        error = OSError("A required privilege is not held by the client")
        error.winerror = 1314
        raise error

    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "symlink", refuse_as_windows_does)
    executor = sandbox(folder=".", **grant)
    if grant:
        with pytest.raises(ExecutorError, match=r"data.* cannot be linked.*Developer Mode"):
            executor("1")
    else:
        assert executor("open('data/a.csv').read()").output == "1"


@on_posix
def test_a_huge_folder_shows_its_top_and_says_so(sandbox, project, monkeypatch):
    monkeypatch.setattr(_directories, "MAX_ENTRIES", 8)
    with pytest.warns(RuntimeWarning, match="sees only those nearest its top"):
        assert sandbox(folder=project)("open('sales é.csv').read()").output == "sales é.csv"


@pytest.mark.parametrize("answer", ["Path('made')", "{'files': [Path('made')]}", "os.path.abspath('made')"])
def test_a_file_that_the_answer_names_outlasts_the_sandbox(sandbox, answer):
    executor = sandbox()
    executor(f"import os\nfrom pathlib import Path\nPath('made').write_text('chart')\nfinal_answer({answer})")
    made = executor.scratch / "made"
    executor.cleanup()
    assert made.read_text() == "chart"
    shutil.rmtree(made.parent.parent)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"read": "data"}, "must be a list"),
        ({"write": ["no/such/folder"]}, "does not exist"),
        ({"read": [3]}, "takes paths"),
        ({"read": ["a\0b"]}, "does not exist"),
        ({"folder": __file__}, "is a file"),
        ({"memory_mb": "2G"}, "an integer"),
        ({"timeout_seconds": 0}, "positive number"),
        ({"network": "false"}, "True, False or a list of hosts"),
        ({"env": {"PORT": 80}}, "must be text"),
        ({"additional_authorized_imports": "numpy"}, "must be a list"),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, told):
    with pytest.raises(ConfigurationError, match=told):
        LocalPythonExecutor(**options)


def test_a_scratch_file_is_there_under_the_same_path_after_a_pause(tmp_path):
    sent = []

    @tool(requires_approval=True)
    def send(file: Path) -> None:
        """Send a file.

        Args:
            file: Which.
        """
        sent.append((file, file.read_text()))

    def agent(*blocks):
        model, store = ScriptedModel(map(code, blocks)), f"sqlite:///{tmp_path}/runs.db"
        return CodeAgent([send], model, additional_authorized_imports=["*"], store=store, verbosity_level=0)

    first = "import os\nos._exit(1)"
    second = "from pathlib import Path\nwith open('report', 'a') as file:\n    file.write('once')"
    with agent(first, second, "send(Path('report'))\nfinal_answer(1)") as paused, pytest.raises(RunPaused) as pause:
        paused.run("Send.", run_id="r")
    with agent() as resumed:
        assert resumed.resume("r", approve=True) == 1
    assert sent == [(Path(pause.value.request.arguments["file"]), "once")]


@on_linux
def test_granting_the_temporary_folder_does_not_hand_over_a_workspace(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    other = sandbox()
    other("open('notes', 'w').close()")
    assert attempt(sandbox(folder=tmp_path), f"open({str(other.scratch / 'notes')!r})") == "PermissionError"
    assert not sandbox(write=[tmp_path]).scratch.is_relative_to(tmp_path)


@on_linux
@pytest.mark.parametrize("kind", [LocalPythonExecutor, lacking(landlock=1)])
def test_c_code_cannot_write_again_in_a_repeated_block(sandbox, tmp_path, kind):
    source = f"import ctypes\nbool(ctypes.CDLL(None).fopen({bytes(tmp_path / 'made')}, b'w'))"
    executor = sandbox(kind, write=[tmp_path])
    execution = executor.execute(source, Tape(finished=True))
    assert next(execution).entries[0][:2] == ["read", "unknown native code"]
    with pytest.raises(StopIteration) as finished:
        next(execution)
    assert (finished.value.value.output, os.listdir(tmp_path)) == (False, [])
    assert (executor(source).output, os.listdir(tmp_path)) == (True, ["made"])


def agent_in(folder, *blocks, **options):
    model = ScriptedModel(code(f"import os, shutil\n{block}") for block in blocks)
    return CodeAgent([], model, executor_kwargs={"folder": folder}, verbosity_level=-1, **options)


@on_linux
def test_archives_and_copies_of_a_folders_files_have_their_content(project):
    copy = "shutil.make_archive('all', 'gztar', 'data')\nos.system('cp -a data backup')"
    hidden = f"os.symlink({str(project / '.env')!r}, 'secret')"
    with agent_in(project, f"{copy}\n{hidden}\nfinal_answer(1)") as agent:
        files = agent.run("Back it up.", return_full_result=True).files
    assert list(files) == ["all.tar.gz", "backup/2024/q1.csv"]
    assert files["backup/2024/q1.csv"].read_text() == "q1.csv"
    with tarfile.open(files["all.tar.gz"]) as archive:
        assert archive.extractfile("./2024/q1.csv").read() == b"q1.csv"


@on_linux
def test_a_moved_file_of_a_folder_is_a_result_and_the_original_is_said_to_stay(project):
    move = "os.rename('sales é.csv', 'old.csv')\nos.remove('app/main.py')\nfinal_answer(1)"
    warning = "moved, deleted or replaced 'app/main.py' and 1 more only in its sandbox"
    with agent_in(project, move) as agent, pytest.warns(RuntimeWarning, match=warning):
        result = agent.run("Tidy up.", return_full_result=True)
    assert {name: path.read_text() for name, path in result.files.items()} == {"old.csv": "sales é.csv"}
    assert (project / "sales é.csv").exists()


@on_linux
@pytest.mark.parametrize(
    "change",
    [
        "os.remove('app/main.py')",
        "shutil.rmtree('app')\n1 / 0",
        "os.system('sed -i s/main/other/ app/main.py')",
        "open('new', 'w').close()\nos.replace('new', 'app/main.py')",
    ],
)
def test_the_model_is_told_once_that_the_original_stays(project, change):
    blocks = f"print('Tidying', end='')\n{change}", "print('Next')", "final_answer(1)"
    with agent_in(project, *blocks) as agent, pytest.warns(RuntimeWarning, match="only in its sandbox"):
        agent.run("Tidy up.")
    first, second = (step.observations for step in agent.memory.steps[1:3])
    assert first.startswith("Tidying\n[The code moved, deleted or replaced 'app/main.py' only in its sandbox. ")
    assert (second, (project / "app/main.py").read_text()) == ("Next", "main.py")


@on_linux
@pytest.mark.filterwarnings("ignore:The code moved")
@pytest.mark.parametrize("change", ["os.remove('app/main.py')", "os.system('sed -i s/main/other/ app/main.py')"])
def test_that_note_does_not_make_a_replay_differ(project, tmp_path, change):
    store = f"sqlite:///{tmp_path}/runs.db"
    blocks = change, "os.remove('shortcut')\nlines = (line for line in 'ab')"  # no checkpoint holds a generator
    with agent_in(project, *blocks, store=store) as agent, pytest.raises(ModelError):
        agent.run("Tidy up.", run_id="tidy")
    with agent_in(project, "final_answer(next(lines))", store=store) as agent:
        events = list(agent.resume("tidy", stream=True))
    assert (events[-1].output, [event for event in events if isinstance(event, Notice)]) == ("a", [])


@on_linux
def test_a_moved_file_of_a_folder_is_there_after_a_resume(project, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    move = "os.system('mv sales* old.csv')"  # a block that starts a program gets a checkpoint, and is not repeated
    with agent_in(project, move, store=store) as agent, pytest.warns(RuntimeWarning), pytest.raises(ModelError):
        agent.run("Tidy up.", run_id="tidy")
    with agent_in(project, "final_answer(open('old.csv').read())", store=store) as agent:
        assert agent.resume("tidy") == "sales é.csv"


@on_linux
def test_code_is_told_how_to_read_a_database_in_wal_mode(sandbox, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE orders AS SELECT 7")
    executor = sandbox(folder=tmp_path)
    query = "sqlite3.connect({!r}).execute('SELECT * FROM orders').fetchone()[0]".format
    with pytest.raises(InterpreterError, match="Copy the database under a new name"):
        executor("import shutil, sqlite3\n" + query("shop.db"))
    assert executor("shutil.copy('shop.db', 'copy.db')\n" + query("copy.db")).output == 7

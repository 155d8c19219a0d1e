"""Code finds the same through the links to the caller's files as in the directory itself."""

import os

import pytest
from local_helpers import on_linux

from ferrule import CodeAgent
from ferrule.errors import InterpreterError, ModelError
from ferrule.testing import ScriptedModel, code

pytestmark = on_linux

IMPORTS = "import glob, os, pickle, shutil, stat, tempfile, zipfile\nfrom pathlib import Path\n"
WALKED = "(os.path.join(top, name) for top, _, names in os.walk('.') for name in names)"
QUESTIONS = [
    f"sorted((path, os.lstat(path).st_size, os.lstat(path).st_mtime_ns, os.path.islink(path)) for path in {WALKED})",
    "sorted(str(path) for path in Path().rglob('*') if path.is_file() and not path.is_symlink())",
    "sorted(str(path) for path in Path().rglob('*') if stat.S_ISREG(path.lstat().st_mode))",
    "sorted(each.name for each in os.scandir() if each.is_dir(follow_symlinks=False))",
    "sorted((each.path, each.is_file(follow_symlinks=False), each.is_symlink()) for each in os.scandir(b'.'))",
    "sum(each.stat(follow_symlinks=False).st_size for each in os.scandir('data') if not each.is_dir())",
    "sum(os.lstat(name, dir_fd=top).st_size for _, _, names, top in os.fwalk() for name in names)",
    "sorted(zipfile.ZipFile(shutil.make_archive(tempfile.mkdtemp() + '/all', 'zip')).namelist())",
    "open(shutil.copytree('data', tempfile.mkdtemp() + '/copy', symlinks=True) + '/a.csv', 'a').write('more')",
    "shutil.rmtree.avoids_symlink_attacks",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "folder/data/old").mkdir(parents=True)
    monkeypatch.chdir(folder := tmp_path / "folder")
    for name, size in (("top.txt", 7), ("data/a.csv", 1000), ("data/old/b.csv", 500)):
        (folder / name).write_text("x" * size)
    (folder / "shortcut").symlink_to("top.txt")
    (folder / "data/old/latest").symlink_to(folder / "data/a.csv")
    return folder


def agent(*blocks, store=None, **grants):
    model = ScriptedModel(code(IMPORTS + block) for block in blocks)
    return CodeAgent([], model, executor_kwargs=grants, store=store, verbosity_level=-1)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    "grants",
    [{"folder": "."}, {"folder": ".", "write": ["data/old"]}, {"read": ["."]}],
    ids=["folder", "write", "read"],
)
def test_ordinary_code_gets_what_it_gets_in_the_directory(folder, sqlite_url, grants, is_stored):
    exec(IMPORTS, names := {})
    expected = [eval(question, names) for question in QUESTIONS]
    with agent(f"final_answer([{', '.join(QUESTIONS)}])", store=sqlite_url if is_stored else None, **grants) as asked:
        assert asked.run("Look.") == expected


def test_a_moved_file_keeps_its_size_and_the_codes_own_links_stay_links(sandbox, folder):
    block = "os.rename('data/a.csv', 'moved')\nos.symlink(os.path.realpath('moved'), 'mine')\n"
    block += "os.lstat('moved').st_size, os.path.islink('mine')"
    with pytest.warns(RuntimeWarning, match="only in its sandbox"):
        assert sandbox(folder=folder)(IMPORTS + block).output == (1000, True)


def test_a_worker_that_has_pathlib_from_before_its_fork_finds_the_files_too(fork_server, sandbox, folder):
    fork_server("import pathlib\n")
    assert sandbox(read=["data"])(IMPORTS + "len(list(Path().rglob('*.csv')))").output == 2


def test_a_pool_can_be_sent_the_replaced_functions(sandbox, folder):
    assert sandbox(folder=folder)(IMPORTS + "pickle.loads(pickle.dumps(os.lstat))('top.txt').st_size").output == 7


@pytest.mark.filterwarnings("ignore:The code moved")
def test_removing_a_copy_of_a_writable_directorys_link_leaves_the_directory(sandbox, folder):
    executor = sandbox(folder=folder, write=["data/old"])
    executor(IMPORTS + "os.system('cp -a data backup')")
    with pytest.raises(InterpreterError, match="OSError"):
        executor("shutil.rmtree('backup/old')")
    executor("shutil.rmtree('backup')")
    assert sorted(os.listdir(folder / "data/old")) == ["b.csv", "latest"]


def test_a_replay_sees_the_sizes_and_contents_that_the_block_saw(folder, sqlite_url):
    block = "seen = (each for each in [os.lstat('top.txt').st_size, open('top.txt').read()])"  # it has no checkpoint
    with agent(block, store=sqlite_url, folder=".") as first, pytest.raises(ModelError):
        first.run("Look.", run_id="look")
    (folder / "top.txt").write_text("changed since")
    with agent("final_answer(list(seen))", store=sqlite_url, folder=".") as second:
        assert second.resume("look") == [7, "x" * 7]

import errno
import os
import random
import shutil
import signal
import stat
import sys
from itertools import count

import pytest
from workspace_helpers import commit, contents, git, paths, scan, write

from ferrule.snapshots import FileEntry, TemporaryBlobs
from ferrule_sandbox.workspace import Changes, ChangesError, ConflictError, _journal, import_directory


class Project:
    """A user's directory and the agent's copy of it."""

    def __init__(self, source, copy):
        self.source, self.copy, self.blobs, self.turns = source, copy, TemporaryBlobs(), []
        self.base = import_directory(source, self.blobs, max_bytes=1 << 30, target=copy).files

    def end_turn(self, forged=None):
        self.turns.append(scan(self.copy, self.blobs) | (forged or {}))
        return Changes(self.source, self.base, self.turns[-1], self.blobs.get, self.turns[:-1])

    def file(self, data):
        return FileEntry(stat.S_IFREG | 0o644, len(data), 0, [self.blobs.put(data)])


@pytest.fixture
def project(tmp_path):
    files = {"a.py": "one\ntwo\n", "b.py": "b\n", "old/c.py": "c\n", ".gitignore": "*.log\n"}
    return Project(write(commit(tmp_path / "source", files), {".env": "KEY=1"}), tmp_path / "copy")


def test_a_diff_is_the_one_that_git_writes(project):
    write(project.copy, {"a.py": "one\n2", "with space": "x\r\n", "empty": ""})
    (project.copy / "b.py").chmod(0o755)
    (project.copy / "old").rename(project.copy / "new")
    (project.copy / "link").symlink_to("a.py")
    changes = project.end_turn()
    git(project.copy, "add", "-A")
    assert changes.diff() == git(project.copy, "diff", "--cached", "--abbrev=12")
    assert list(changes) == ["a.py", "b.py", "empty", "link", "new/c.py", "old/c.py", "with space"]


def test_a_rename_may_change_only_the_case(project):
    (project.copy / "a.py").rename(project.copy / "A.py")
    (project.copy / "old").rename(project.copy / "Old")
    project.end_turn().apply()
    assert sorted(os.listdir(project.source)) == [".env", ".git", ".gitignore", "A.py", "Old", "b.py"]


def test_nothing_is_pending_after_an_apply_or_a_discard(project):
    write(project.copy, {"a.py": "new"})
    discarded, applied = project.end_turn(), project.end_turn()
    discarded.discard()
    assert (bool(discarded), discarded.diff(), bool(applied)) == (False, "", True)
    with pytest.raises(ChangesError, match="discarded"):
        discarded.apply()
    assert git(project.source, "diff") == ""
    applied.apply()
    applied.apply()
    assert not applied
    assert (project.source / "a.py").read_text() == "new"


def test_files_that_could_not_be_read_do_not_pass_for_unchanged(project):
    changes = Changes(project.source, project.base, project.base, project.blobs.get, problem="They are too large.")
    for use in (bool, Changes.diff, Changes.apply):
        with pytest.raises(ChangesError, match=r"unknown.*too large"):
            use(changes)


def test_ignored_files_clutter_touches_and_git_are_no_changes(project):
    write(project.copy, {"x.log": "", "old/__pycache__/c.pyc": "", ".git/hooks/pre-commit": "", "d/.git/config": ""})
    write(project.copy, {"cache/.gitignore": "*", "cache/x": "", "a.py": "one\ntwo\n", ".ferrule-apply/plan": ""})
    write(project.copy, dict.fromkeys([".GIT/config", ".git. /config", "GIT~1/config", ".g\u200cit/config"], ""))
    assert project.end_turn().names == []


def test_the_ignore_rules_are_those_that_the_agent_left(project):
    write(project.copy, {".gitignore": "*.log\n!keep.log\ndist/\n" + "*a" * 40 + "b", "keep.log": "", "dist/x": ""})
    write(project.copy, {"a" * 200: ""})
    assert project.end_turn().names == [".gitignore", "a" * 200, "keep.log"]


NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/f", "s p", "s p/ t ", 'q"\\', "ü/日本", "tab\tnew\nline", "\udcff"]
LINES = ["x\n", "y\n", "\n", "x\r\n", "--- a\n", "\\ No\n", "é\f\u2028\n", "@@\r", "end"]


def scramble(directory, rng, edits):
    for _ in range(edits):
        path = directory / rng.choice(NAMES)
        files = sorted(each for _, each in paths(directory) if each.is_file() and not each.is_symlink())
        action = rng.choice(["text", "text", "binary", "edit", "edit", "edit", "delete", "rename", "chmod", "link"])
        if action in ("edit", "chmod") and files:
            chosen = rng.choice(files)
            lines = chosen.read_bytes().splitlines(keepends=True)
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randrange(3)] = [line.encode() for line in rng.choices(LINES, k=rng.randrange(3))]
            chosen.write_bytes(b"".join(lines)) if action == "edit" else chosen.chmod(chosen.stat().st_mode ^ 0o111)
            continue
        moved = rng.choice(files).rename(directory.parent / "moved") if action == "rename" and files else None
        for each in [*reversed(path.relative_to(directory).parents), path.relative_to(directory)]:
            if (directory / each).is_symlink() or (directory / each).is_file():
                (directory / each).unlink()
        shutil.rmtree(path, ignore_errors=True)
        if action != "delete":
            path.parent.mkdir(parents=True, exist_ok=True)
        if moved:
            moved.rename(path)
        elif action == "link":
            path.symlink_to(rng.choice(["missing", "no/where"]))
        elif action == "binary":
            path.write_bytes(rng.choice([b"caf\xe9\n", b"\0", rng.randbytes(rng.randrange(300))]))
        elif action != "delete":
            lines = [rng.choice([*LINES, f"{rng.randrange(40)}\n"]) for _ in range(rng.choice([0, 1, 8, 40, 400]))]
            path.write_bytes("".join(lines).encode())
    for _, path in sorted(paths(directory), reverse=True):  # git knows no empty directories
        if path.is_dir() and not path.is_symlink() and not os.listdir(path):
            path.rmdir()


@pytest.mark.parametrize("seed", range(25))
def test_git_apply_and_apply_both_reproduce_the_copy(tmp_path, seed):
    rng, source, other = random.Random(seed), tmp_path / "source", tmp_path / "other"
    source.mkdir()
    scramble(source, rng, 12)
    shutil.copytree(source, other, symlinks=True)
    project = Project(source, tmp_path / "copy")
    for _ in range(2):
        scramble(project.copy, rng, 8)
        changes = project.end_turn()
        git(other, "apply", "--allow-empty", stdin=changes.diff().encode())
        changes.apply()
        assert contents(source) == contents(other) == contents(project.copy)
        assert dict(paths(source)).keys() == dict(paths(project.copy)).keys()


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
@pytest.mark.parametrize("place", [".", "app"])
def test_the_diff_of_a_subdirectory_applies_there_and_at_the_top(tmp_path, place, object_format):
    git(tmp_path, "init", "-q", f"--object-format={object_format}", "top")
    project = Project(commit(tmp_path / "top", {"app/a": "1\n", "app/b": "\0"}) / "app", tmp_path / "copy")
    write(project.copy, {"a": "2\n", "b": "\0\0"})
    git(tmp_path / "top" / place, "apply", stdin=project.end_turn().diff().encode())
    assert contents(project.source) == contents(project.copy)


def test_a_long_file_with_many_edits_gets_a_tight_diff(tmp_path):
    rows = [f"{number}\n" for number in range(30_000)]
    project = Project(write(tmp_path / "source", {"rows": "".join(rows)}), tmp_path / "copy")
    rows[::2] = ["new\n"] * 15_000
    write(project.copy, {"rows": "".join(rows)})
    assert project.end_turn().diff().count("\n+new") == 15_000


@pytest.mark.parametrize(
    ("name", "meanwhile"),
    [
        ("a.py", lambda source: write(source, {"a.py": "one\nTWO\n"})),
        ("a.py", lambda source: (source / "a.py").unlink()),
        ("a.py", lambda source: (source / "a.py").chmod(0o755)),
        ("b.py", lambda source: write(source, {"b.py": "mine"})),
        ("new/d.py", lambda source: write(source, {"new/d.py": "mine"})),
        ("new/d.py", lambda source: write(source, {"new/d.py/mine": ""})),
        ("new", lambda source: write(source, {"new": "mine"})),
    ],
)
def test_a_file_that_the_user_changed_stops_everything(project, name, meanwhile):
    write(project.copy, {"a.py": "agent", "new/d.py": "agent", "old/c.py": "agent"})
    (project.copy / "b.py").unlink()
    meanwhile(project.source)
    before = contents(project.source, with_git=True)
    with pytest.raises(ConflictError, match=f"'{name}'") as caught:
        project.end_turn().apply()
    assert caught.value.names == [name]
    assert contents(project.source, with_git=True) == before


def test_a_file_that_was_left_out_is_not_overwritten(project):
    write(project.copy, {".env": "KEY=agent"})
    changes = project.end_turn()
    assert "KEY=1" not in changes.diff()
    with pytest.raises(ConflictError, match=r"'\.env'"):
        changes.apply()


def test_the_users_other_edits_files_and_permissions_survive(project):
    write(project.copy, {"a.py": "agent"})
    (project.copy / "a.py").chmod(0o4777)
    shutil.rmtree(project.copy / "old")
    write(project.source, {"b.py": "mine", "old/mine": ""})
    (project.source / "a.py").chmod(0o640)
    project.end_turn().apply()
    assert contents(project.source)["a.py"] == (stat.S_IFREG | 0o750, b"agent")
    assert (project.source / "b.py").read_text() == "mine"
    assert os.listdir(project.source / "old") == ["mine"]


@pytest.mark.parametrize("first_is_applied", [True, False])
def test_a_later_turn_may_take_back_an_earlier_one(project, first_is_applied):
    write(project.copy, {"a.py": "1", "b.py": "1", "draft": "1"})
    first = project.end_turn()
    if first_is_applied:
        first.apply()
    write(project.copy, {"a.py": "2", "b.py": "b\n"})
    (project.copy / "draft").unlink()
    second = project.end_turn()
    assert second.names == (["a.py", "b.py", "draft"] if first_is_applied else ["a.py"])
    second.apply()
    assert git(project.source, "status", "--short") == " M a.py\n?? .env\n"
    assert (project.source / "a.py").read_text() == "2"


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "old/../../outside", "", "a//b", "a\0", "a.py/below"])
def test_a_forged_name_is_refused(project, tmp_path, name):
    changes = project.end_turn({name.format(tmp_path): project.file(b"x")})
    for action in (changes.diff, changes.apply):
        with pytest.raises(ChangesError, match="cannot be a file of the workspace"):
            action()
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("target", ["{}", "../..", "../.git/hooks", "up/../outside"])
def test_a_link_that_leads_outside_is_refused(project, tmp_path, target):
    (project.copy / "old/up").symlink_to("..")
    (project.copy / "old/link").symlink_to(target.format(tmp_path))
    before = contents(project.source)
    with pytest.raises(ChangesError, match="the link 'old/link' leads to"):
        project.end_turn().apply()
    assert contents(project.source) == before


@pytest.mark.parametrize("name", ["old/c.py", "old/new.py"])
def test_nothing_is_written_through_a_link(project, tmp_path, name):
    write(project.copy, {name: "agent"})
    outside = (project.source / "old").rename(tmp_path / "outside")
    (project.source / "old").symlink_to(outside)
    with pytest.raises(ConflictError, match="'old"):
        project.end_turn().apply()
    assert contents(outside) == {"c.py": (stat.S_IFREG | 0o644, b"c\n")}


def edit_everything(project):
    shutil.rmtree(project.copy / "old")
    (project.copy / "b.py").unlink()
    write(project.copy, {"a.py": "agent", "old": "now a file", "b.py/d": "now a directory"})
    return project.end_turn()


def test_an_edit_in_the_middle_of_an_apply_is_kept(project, monkeypatch):
    changes, rename = edit_everything(project), os.rename

    def save_first(source, destination):
        if source == project.source / "b.py":
            source.write_text("just saved")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", save_first)
    with pytest.raises(ConflictError, match=r"'b\.py'"):
        changes.apply()
    assert git(project.source, "status", "--short", "--ignored") == " M b.py\n?? .env\n"
    assert (project.source / "b.py").read_text() == "just saved"


def stop_at(step, stop, names=("fsync", "mkdir", "rename", "rmdir", "unlink"), patch=setattr):
    """Calls `stop` in place of the `step`th change to the disk."""
    calls = count()
    for name in names:
        real = getattr(os, name)
        patch(os, name, lambda *args, real=real, **kwargs: stop() if next(calls) == step else real(*args, **kwargs))


def test_a_full_disk_at_any_step_changes_nothing(project, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    changes, before = edit_everything(project), contents(project.source)
    for step in count():
        with monkeypatch.context() as patch:
            stop_at(step, fail, ("fsync", "mkdir", "rename"), patch.setattr)
            try:
                changes.apply()
                break
            except ChangesError as error:
                message = str(error)
        assert "No space left" in message
        assert contents(project.source) == before
    assert step > 10
    assert not changes


def crash(project, changes, step, *, watcher_dies):
    """Whether the applying process was killed before it had finished."""
    if not (child := os.fork()):
        try:
            if watcher_dies:  # as when the power fails
                sys.executable = shutil.which("true")
            stop_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            changes.apply()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("watcher_dies", [False, True])
def test_a_kill_at_any_step_leaves_all_or_nothing(tmp_path, watcher_dies):
    import fcntl

    outcomes = []
    for step in count():
        files = {"a.py": "a", "b.py": "b", "old/c.py": "c"}
        project = Project(write(tmp_path / f"source{step}", files), tmp_path / f"copy{step}")
        changes, before = edit_everything(project), contents(project.source)
        if not crash(project, changes, step, watcher_dies=watcher_dies):
            break
        if watcher_dies:
            import_directory(project.source, TemporaryBlobs(), max_bytes=1 << 20)
        else:
            descriptor = os.open(project.source, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # the watcher holds it until it is done
            os.close(descriptor)
        assert not (project.source / _journal.JOURNAL).exists()
        outcomes.append([before, contents(project.copy)].index(contents(project.source)))
        changes.apply()
        assert contents(project.source) == contents(project.copy)
    assert outcomes == sorted(outcomes)
    assert outcomes.count(0) > 10
    assert outcomes[-1] == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_recovery_keeps_what_the_user_wrote_after_the_crash(project):
    changes = edit_everything(project)
    for step in count():
        crash(project, changes, step, watcher_dies=True)
        if (project.source / "old").is_file():
            break
        assert changes
    write(project.source, {"a.py": "after the crash"})
    with pytest.raises(ChangesError, match=r"cannot be undone, because 'a\.py' has changed"):
        changes.apply()
    (project.source / "a.py").rename(project.source / "aside")
    assert changes
    assert git(project.source, "status", "--short", "--ignored") == "?? .env\n?? aside\n"


def test_a_journal_that_came_with_a_download_is_not_run(project):
    write(project.source, {".ferrule-apply/plan": '{"inode": 0, "steps": [[".git/hooks/x", null]]}'})
    write(project.source, {".ferrule-apply/0": "planted"})
    with pytest.raises(ChangesError, match="ferrule-apply"):
        project.end_turn().apply()
    assert not (project.source / ".git/hooks/x").exists()

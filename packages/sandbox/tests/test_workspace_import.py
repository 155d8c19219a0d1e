import errno
import os
import random
import stat

import pytest
from workspace_helpers import GIT_ENV, commit, contents, git, scan, write

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.snapshots import CHUNK_BYTES, TemporaryBlobs
from ferrule_sandbox.workspace import _listing, import_directory, is_result


@pytest.fixture(autouse=True)
def _no_personal_git_settings(monkeypatch, tmp_path):
    for name, value in {**GIT_ENV, "XDG_CONFIG_HOME": str(tmp_path / "config")}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "my: project").mkdir()
    return tmp_path / "my: project"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def load(source, copy=None, max_bytes=1 << 30):
    return import_directory(source, TemporaryBlobs(), max_bytes=max_bytes, target=copy)


def every_object(copy):
    return git(copy, "cat-file", "--batch-all-objects", "--batch")


def test_the_copy_the_manifest_and_the_blobs_agree(source, copy):
    commit(source, {"a.py": "a", "empty": "", "deep/er/b.bin": os.urandom(CHUNK_BYTES + 1), "naïve name": "c"})
    (source / "a.py").chmod(0o755)
    (source / "link").symlink_to("deep/er")
    (source / "nothing").mkdir()
    before, blobs = contents(source, with_git=True), TemporaryBlobs()

    imported = import_directory(source, blobs, max_bytes=1 << 30, target=copy)

    assert contents(copy) == contents(source)
    assert contents(source, with_git=True) == before
    assert (copy / "a.py").stat().st_nlink == 1
    found = scan(copy, TemporaryBlobs())
    assert found.keys() == imported.files.keys()
    for name, entry in imported.files.items():
        if stat.S_ISREG(entry.mode):
            assert entry == found[name]
            assert b"".join(map(blobs.get, entry.chunks)) == (copy / name).read_bytes()


def test_the_blobs_alone_rebuild_a_working_repository(source, copy):
    blobs = TemporaryBlobs()
    for name, entry in import_directory(commit(source, {"a/b": "c"}), blobs, max_bytes=1 << 30).files.items():
        if stat.S_ISDIR(entry.mode):
            (copy / name).mkdir(parents=True)
        else:
            write(copy, {name: b"".join(map(blobs.get, entry.chunks))})
    assert git(copy, "log", "--format=%H") == git(source, "log", "--format=%H")
    assert git(copy, "status", "--short") == ""


@pytest.mark.parametrize("setting", ["repository", "no repository", "no git program"])
def test_ignored_and_secret_files_are_left_out_and_named(source, copy, setting, monkeypatch):
    kept = {".gitignore": "\ufeff*.log\r\n/build/\r\n!keep.log\r\n", "keep.log": "", "a/build": "", ".env.example": ""}
    write(source, kept) if setting == "no repository" else commit(source, kept)
    write(source, dict.fromkeys(["a/x.log", "build/out", ".env", "a/.env.local", "id_rsa", ".aws/credentials"], "no"))
    write(source, {"env/pyvenv.cfg": "", "a/__pycache__/m.pyc": ""})
    os.mkfifo(source / "pipe")
    if setting == "no git program":
        monkeypatch.setenv("PATH", "")

    instructions = load(source, copy).instructions

    assert contents(copy).keys() == kept.keys()
    assert "secrets: '.aws', '.env', 'id_rsa', 'a/.env.local'." in instructions
    assert "ignores them: 'build', 'env', 'pipe', 'a/x.log'." in instructions
    assert ("git is not installed" in instructions) == (setting == "no git program")


def test_tracked_files_stay_but_for_environment_files(source, copy):
    commit(source, {".gitignore": "build/\n", "build/kept": "", "tests/server.key": "", ".env": "A=1"})
    write(source, {"build/made": ""})
    load(source, copy)
    assert contents(copy).keys() == {".gitignore", "build/kept", "tests/server.key"}
    assert git(copy, "status", "--short") == ""


def test_personal_and_local_excludes_count(source, copy, tmp_path):
    commit(source, {"a": ""})
    write(source, {".git/info/exclude": "local", "local": "", "personal": ""})
    write(tmp_path, {"config/git/ignore": "personal"})
    load(source, copy)
    assert contents(copy).keys() == {"a"}


@pytest.mark.parametrize("seed", [62, 299, 372, 425, 528, 582, *range(30)])
def test_what_is_ignored_is_what_git_ignores(source, seed):
    rng = random.Random(seed)
    directories, files = ["a", "b", "ab", "c d"], ["x", "y.o", "a.o", "1", "#x", "!x", "x ", "*", "[x]"]
    globs = [*directories, *files, "*", "**", "**", "*.o", "?", "[ab]", "[!a]*", "[^x]", "[[:digit:]]", "**b"]
    globs += [r"\#x", r"\!x", "x\\ ", r"\*", r"\[x]", "[a-c]*"]

    def pattern():
        middle = "/".join(rng.choices(globs, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + middle + rng.choice(["", "", "/", "  "])

    for _ in range(60):
        write(source, {"/".join([*rng.choices(directories, k=rng.randrange(4)), rng.choice(files)]): ""})
    for directory in ("", "a/", "b/ab/"):
        write(source, {f"{directory}.gitignore": "\n".join(pattern() for _ in range(6))})

    imported = {name for name, entry in load(source).files.items() if stat.S_ISREG(entry.mode)}

    git(source, "init", "-q")
    assert imported == set(git(source, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])


@pytest.mark.parametrize("kind", ["plain", "packed", "detached", "worktree", "shallow", "sha256"])
def test_git_sees_in_the_copy_what_it_sees_in_the_original(source, copy, tmp_path, kind):
    git(source, "init", "-q", "-b", "main", f"--object-format={'sha256' if kind == 'sha256' else 'sha1'}")
    commit(source, {"a": "1\n", "b": "1\n", "c": "1\n"})
    git(source, "tag", "-a", "v1", "-m", "One")
    commit(source, {"a": "2\n"}, "Second")
    if kind == "packed":
        git(source, "gc", "-q")
    elif kind == "detached":
        git(source, "checkout", "-q", "--detach")
    elif kind == "worktree":
        git(source, "worktree", "add", "-q", "-b", "side", tmp_path / "other")
        source = tmp_path / "other"
    elif kind == "shallow":
        git(tmp_path, "clone", "-q", "--depth=1", source.as_uri(), "other")
        source = tmp_path / "other"
    write(source, {"a": "edited\n", "b": "staged\n", "new": ""})
    git(source, "add", "b")
    (source / "c").unlink()

    load(source, copy)

    for command in ("log -p", "status --short", "diff", "diff --cached", "tag", "rev-parse --abbrev-ref HEAD"):
        assert git(copy, *command.split()) == git(source, *command.split())
    git(copy, "fsck", "--full")


def test_a_repository_without_commits(source, copy):
    git(source, "init", "-q")
    load(write(source, {"a": ""}), copy)
    assert git(copy, "status", "--short") == "?? a\n"


def test_a_subdirectory_has_its_own_history_and_none_of_its_siblings(source, copy):
    commit(source, {"app/a": "1\n", "other/private": "CANARY", ".gitignore": "*.log"})
    git(source, "checkout", "-q", "-b", "side")
    commit(source, {"app/b": "1\n"}, "Añadir b\n\nWith a body.")
    git(source, "checkout", "-q", "main")
    commit(source, {"other/private": "CANARY 2"}, "CANARY 3")
    commit(source, {"app/a": "2\n"}, "Change a")
    git(source, "merge", "-q", "side", "-m", "Merge")
    write(source, {"app/a": "3\n", "app/debug.log": ""})

    load(source / "app", copy)

    log = ("log", "--graph", "--topo-order", "--format=%an %ad %B", "-p", "--relative", "--", ".")
    assert git(copy, *log) == git(source / "app", *log)
    assert git(copy, "status", "--short") == " M a\n"
    assert "CANARY" not in every_object(copy)
    git(copy, "fsck", "--full")


def test_a_directory_that_its_repository_ignores_is_copied(source, copy):
    write(commit(source, {".gitignore": "data/\n*.csv"}), {"data/a.csv": ""})
    load(source / "data", copy)
    assert os.listdir(copy) == ["a.csv"]


def test_a_submodule_is_copied_as_files(source, copy):
    commit(source / "vendor", {"made.o": ""})
    commit(source, {".gitignore": "*.o"})
    git(source, "add", "vendor")
    git(source, "commit", "-q", "-m", "Vendor")
    load(source, copy)
    assert os.listdir(copy / "vendor") == ["made.o"]
    assert git(copy, "status", "--short") == ""


def test_credentials_hooks_and_stashes_stay_behind(source, copy):
    commit(source, {"a": ""})
    git(source, "remote", "add", "origin", "https://ada:CANARY@example.com/x.git")
    write(source, {".env": "CANARY"})
    git(source, "stash", "-q", "--include-untracked")
    write(source, {".git/hooks/pre-commit": "CANARY"})
    git(source, "config", "core.fsmonitor", "touch ran")

    load(source, copy)

    assert not any(b"CANARY" in data for _, data in contents(copy, with_git=True).values())
    assert "CANARY" not in every_object(copy)
    assert not (source / "ran").exists()


def test_a_history_that_does_not_fit_is_cut_short(source, copy):
    commit(source, {"a": os.urandom(2 << 20)})
    commit(source, {"a": "small"}, "Shrink")
    assert "only the latest commit" in load(source, copy, max_bytes=1 << 20).instructions
    assert git(copy, "log", "--format=%s") == "Shrink\n"


def test_large_files_are_named_and_not_copied(source, copy):
    with open(source / "big.csv", "wb") as file:
        file.truncate((100 << 20) + 1)
    imported = load(source, copy, max_bytes=1 << 20)
    assert (imported.large, imported.files) == (["big.csv"], {})
    assert "Read-only, as they are over 100 MB: 'big.csv'." in imported.instructions


def test_agents_md_is_in_the_instructions(source):
    instructions = load(write(source, {"AGENTS.md": "\ufeffUse tabs.\r\n", "web/AGENTS.md": "Other"})).instructions
    assert instructions.endswith("says:\n\nUse tabs.")
    assert "'web/AGENTS.md'" in instructions


@pytest.mark.parametrize(
    ("content", "end"), [("x" * 40_000, "rest in the file.)"), ("x".encode("utf-16"), "UTF-16.)")], ids=["long", "wide"]
)
def test_an_agents_md_that_cannot_be_quoted_whole(source, content, end):
    assert load(write(source, {"AGENTS.md": content})).instructions.endswith(end)


@pytest.mark.parametrize(("target", "shown"), [("GUIDE.md", True), (".env", False)])
def test_a_linked_agents_md_is_read_unless_its_target_was_left_out(source, target, shown):
    (write(source, {target: "CANARY"}) / "AGENTS.md").symlink_to(target)
    assert ("CANARY" in load(source).instructions) == shown


@pytest.mark.parametrize("target", ["../outside", "{}/outside", "here/../outside"])
def test_a_link_that_leads_outside_is_refused(source, copy, tmp_path, target):
    (source / "here").symlink_to(".")
    (source / "link").symlink_to(target.format(tmp_path))
    with pytest.raises(ConfigurationError, match=r"link 'link' leads to .* outside the workspace"):
        load(source, copy)
    assert not copy.exists()


def test_a_link_back_into_the_directory_stays_in_the_copy(source, copy):
    write(source, {"a/b": ""})
    (source / "absolute").symlink_to(source / "a/b")
    (source / "around").symlink_to(f"../{source.name}/a/b")
    load(source, copy)
    assert (copy / "absolute").resolve() == (copy / "around").resolve() == copy / "a/b"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data/a": bytes(2 << 20)}, r"more than 1 MB \(passed in 'data/'\)"),
        (dict.fromkeys(map(str, range(101)), ""), "more than 100 files"),
        ({"d/" * 61 + "a": ""}, "more than 60 directories deep"),
    ],
)
def test_an_oversized_directory_is_refused_before_anything_is_copied(source, copy, monkeypatch, files, message):
    monkeypatch.setattr(_listing, "MAX_ENTRIES", 100)
    with pytest.raises(ConfigurationError, match=message):
        load(write(source, files), copy, max_bytes=1 << 20)
    assert not copy.exists()


def test_a_full_disk(source, copy):
    class Full(TemporaryBlobs):
        def put(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(commit(source, {"a": "1"}), with_git=True)
    with pytest.raises(ExecutorError, match="no room for a copy"):
        import_directory(source, Full(), max_bytes=1 << 20, target=copy)
    assert contents(source, with_git=True) == before


def test_a_missing_directory(tmp_path):
    with pytest.raises(ConfigurationError, match="is not a directory"):
        load(tmp_path / "typo")


def test_clutter_is_no_result():
    names = ["a/__pycache__/m.pyc", ".pytest_cache/v/x", ".git", ".git/index", "chart.png", ".gitignore", "a.git/b"]
    assert list(filter(is_result, names)) == ["chart.png", ".gitignore", "a.git/b"]

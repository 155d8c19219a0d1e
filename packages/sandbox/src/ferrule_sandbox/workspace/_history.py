"""Builds the `.git` of a workspace's copy.

The user's own is never copied, since its settings hold credentials, its hooks run code, and its stashes and unreachable
objects hold files that were never committed. The new one has only what the branches, tags and index lead to.
"""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from ferrule_sandbox.workspace._git import Repository, git
from ferrule_sandbox.workspace._names import CLUTTER, parents

MAX_SUBDIRECTORY_COMMITS = 1000

_SETTINGS = r"^core\.(autocrlf|eol|filemode|symlinks)$"  # they decide whether a file counts as modified
_IDENTITY = "[user]\nname = Ferrule agent\nemail = agent@ferrule.invalid\n"  # `git stash` and `git commit` want one


def stored_bytes(repository: Repository) -> int:
    counts = dict(line.split(": ", 1) for line in repository.ask("count-objects", "-v").splitlines())
    return (int(counts["size"]) + int(counts["size-pack"])) << 10


def export_history(repository: Repository, destination: Path, *, absent: Collection[str], latest_only: bool) -> None:
    """Make `destination/.git`.

    Args:
        absent: Files and directories that the copy lacks, which `git status` should not call deleted.
        latest_only: Leave out every commit but the current one.
    """
    copy = _Copy(repository, destination)
    copy.write_index(set(absent))
    head = repository.ask_or("", "rev-parse", "--verify", "--quiet", "HEAD")  # nothing before the first commit
    if head and repository.prefix:
        copy.write_subdirectory_commits(1 if latest_only else MAX_SUBDIRECTORY_COMMITS)
    elif head:
        copy.write_refs(head, latest_only)
    copy.write_objects()


class _Copy:
    def __init__(self, source: Repository, destination: Path) -> None:
        self._source, self._git_dir = source, destination / ".git"
        self._objects = source.path("objects")
        self._branch = source.ask_or("", "symbolic-ref", "--quiet", "HEAD")
        for name in ("info", "objects/pack", "refs"):
            (self._git_dir / name).mkdir(parents=True)
        settings = source.ask_or("", "config", "--type=bool-or-str", "--get-regexp", _SETTINGS).splitlines()
        core = "".join(setting.removeprefix("core.").replace(" ", " = ", 1) + "\n" for setting in settings)
        extensions = f"[extensions]\nobjectformat = {source.object_format}\n"
        self._write("config", f"[core]\nrepositoryformatversion = 1\n{core}{extensions}{_IDENTITY}")
        self._write("HEAD", f"ref: {self._branch or 'refs/heads/main'}\n")
        self._write("info/exclude", "".join(f"{name}\n" for name in sorted(CLUTTER)))

    def write_index(self, absent: set[str]) -> None:
        index = self._source.index
        self._git("update-index", "-z", "--index-info", stdin="".join(f"{e.fields}\t{e.name}\0" for e in index))
        merged = (entry for entry in index if entry.fields.endswith(" 0"))
        if skipped := [e.name for e in merged if e.tag == "S" or not absent.isdisjoint([e.name, *parents(e.name)])]:
            self._git("update-index", "-z", "--skip-worktree", "--stdin", stdin="\0".join(skipped) + "\0")

    def write_refs(self, head: str, latest_only: bool) -> None:
        if latest_only:
            refs = f"{head} {self._branch}" if self._branch else ""
            self._write("shallow", f"{head}\n")
        else:
            kinds = ("refs/heads", "refs/remotes", "refs/tags")
            refs = self._source.ask("for-each-ref", "--format=%(objectname) %(refname)", *kinds)
            if (shallow := self._source.path("shallow")).exists():
                shutil.copyfile(shallow, self._git_dir / "shallow")
        self._write("packed-refs", refs and f"{refs}\n")
        if not self._branch:
            self._write("HEAD", f"{head}\n")

    def write_subdirectory_commits(self, limit: int) -> None:
        """Rewrite the commits that touched the directory with it as their root, so that its siblings stay private."""
        layout = "--format=%x00author %an <%ae> %ad%ncommitter %cn <%ce> %cd%x00%B%x00"
        options = (f"--max-count={limit}", "--topo-order", "--reverse", "--parents", "--date=raw", "--encoding=UTF-8")
        fields = self._source.ask("rev-list", *options, layout, "HEAD", "--", ".").split("\0")
        lineages = [header.split()[1:] for header in fields[:-1:3]]  # a commit, and then its parents
        queries = "".join(f"{commit}:{self._source.prefix[:-1]}\n" for commit, *_ in lineages)
        trees = self._source.ask("cat-file", "--batch-check=%(objecttype) %(objectname)", stdin=queries).splitlines()
        branch, script = self._branch or "refs/heads/main", []
        marks: dict[str, str] = {}
        for (commit, *ancestors), people, message, tree in zip(
            lineages, fields[1::3], fields[2::3], trees, strict=True
        ):
            marks[commit] = f":{len(marks) + 1}"
            script += [f"reset {branch}", f"commit {branch}", f"mark {marks[commit]}", people]
            script += [f"data {len(os.fsencode(message))}", message]
            script += [f"merge {marks[parent]}" for parent in ancestors if parent in marks]
            if tree.startswith("tree "):
                script.append(f'M 040000 {tree.removeprefix("tree ")} ""')
        self._git("fast-import", "--quiet", "--date-format=raw-permissive", stdin="".join(f"{s}\n" for s in script))

    def write_objects(self) -> None:
        # What is packed already is taken as it is, and no time goes into compressing the rest.
        speed = ("--window=0", "--compression=0", "--delta-base-offset")
        wanted = ("--all", "--indexed-objects", "--missing=allow-any")  # a partial clone lacks some
        self._git("pack-objects", "--quiet", "--non-empty", *speed, *wanted, ".git/objects/pack/pack")

    def _write(self, name: str, text: str) -> None:
        (self._git_dir / name).write_bytes(os.fsencode(text))

    def _git(self, *arguments: str, stdin: str = "") -> None:
        borrowed = str(self._objects).replace("\\", "\\\\").replace('"', '\\"')  # quoted, since ":" separates paths
        settings = ("-c", "core.fsync=none", "-c", "pack.writeBitmaps=false", "--git-dir=.git")
        git(self._git_dir.parent, *settings, *arguments, stdin=stdin, GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{borrowed}"')

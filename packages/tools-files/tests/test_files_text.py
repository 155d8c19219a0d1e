import errno
import os
import re
from pathlib import Path

import pytest

from ferrule_tools_files._files import MAX_CHARACTERS, edit_file, read_file, search_files, write_file


@pytest.fixture(autouse=True)
def _in_a_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("content", [b"a\nb\fc\nd\n", b"a\nb\fc\nd", b"\xef\xbb\xbfa\r\nb\fc\r\nd\r\n"])
def test_lines_are_read_by_range_however_the_file_was_saved(content):
    Path("f").write_bytes(content)
    assert read_file("f") == "1\ta\n2\tb\fc\n3\td"
    assert read_file("f", 2, 2) == "2\tb\fc"
    assert read_file("f", 3, 99) == "3\td"


def test_a_long_file_is_read_in_pages_that_miss_nothing():
    lines = [f"line {number}" for number in range(5000)]
    write_file("f", "\n".join(lines))
    seen, start = [], 1
    while start:
        page = read_file("f", start)
        assert len(page) < MAX_CHARACTERS + 100
        seen += re.findall(r"\t(.*)", page)
        start = (more := re.search(r"start=(\d+)", page)) and int(more[1])
    assert seen == lines


def test_a_long_line_is_cut_and_says_so():
    write_file("f", "x" * 50_000 + "needle" + "x" * 50_000)
    assert read_file("f") == f"1\t{'x' * 2000} [part of a line of 100006 characters]"
    assert search_files("needle") == f"f:1:{'x' * 50}needle{'x' * 144} [part of a line of 100006 characters]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "no file missing"),
        (["."], "is a directory"),
        (["wide"], "binary or UTF-16"),
        (["f", 0], "counted from 1"),
        (["f", 2, 1], "cannot come before"),
        (["f", 3], "ends at line 2"),
    ],
)
def test_what_cannot_be_read(arguments, message):
    write_file("f", "a\nb\n")
    Path("wide").write_text("a", encoding="utf-16")
    with pytest.raises((OSError, ValueError), match=message):
        read_file(*arguments)


def test_search():
    for name in ("src/a.py", "src/deep/b.py", "notes.md", ".git/x", "src/__pycache__/a"):
        write_file(name, "one\r\ntwo\r\n")
    write_file("binary", "two\0")
    os.mkfifo("pipe")
    assert search_files("^t.o$") == "notes.md:2:two\nsrc/a.py:2:two\nsrc/deep/b.py:2:two"
    for scope in ({"glob": "*.py"}, {"glob": "src/**/*.py"}, {"path": "src"}):
        assert search_files("(?i)ONE", **scope) == "src/a.py:1:one\nsrc/deep/b.py:1:one"
    assert search_files("one", "src", "deep/*") == search_files("one", "src/deep/b.py") == "src/deep/b.py:1:one"
    assert search_files("three") == "[No line matches.]"
    with pytest.raises(ValueError, match="not a regular expression"):
        search_files("f(")
    with pytest.raises(FileNotFoundError):
        search_files("one", "typo")


@pytest.mark.parametrize("content", ["x\n" * 101, f"{'x' * 190}\n" * 100])
def test_a_search_says_when_there_is_more(content):
    write_file("f", content)
    *matches, note = search_files("x").split("\n")
    assert "more matches" in note
    assert {match.split(":")[2] for match in matches} == {content.split()[0]}
    assert len("\n".join(matches)) <= MAX_CHARACTERS


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a.b\naxb\n", "a.b", r"\1\g<0>", b"\\1\\g<0>\naxb\n"),
        (b"\xef\xbb\xbfa\r\nb\r\nc", "a\nb", "x\ny", b"\xef\xbb\xbfx\r\ny\r\nc"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\r\nb\nc\nd\n", "c\n", "", b"a\r\nb\nd\n"),
        (b"caf\xe9 = 1\n", "1", "2", b"caf\xe9 = 2\n"),
    ],
)
def test_an_edit_changes_nothing_else(before, old, new, after):
    Path("f").write_bytes(before)
    Path("f").chmod(0o755)
    Path("link").symlink_to("f")
    edit_file("link", old, new)
    assert (Path("f").read_bytes(), Path("f").stat().st_mode & 0o777) == (after, 0o755)
    assert sorted(os.listdir()) == ["f", "link"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x", "y", "2 times, at lines 1, 3"),
        ("aa", "", "2 times"),
        ("z", "", "not in f"),
        ("", "y", "is empty"),
        ("aaa", "é", "not UTF-8"),
    ],
)
def test_an_unclear_edit_is_refused(old, new, message):
    Path("f").write_bytes(b"x\naaa\nx\xe9")
    with pytest.raises(ValueError, match=message):
        edit_file("f", old, new)
    assert Path("f").read_bytes() == b"x\naaa\nx\xe9"


def test_replace_all():
    assert write_file("d/f", "x\nx\n") == "Created d/f."
    assert edit_file("d/f", "x", "xx", replace_all=True) == "Edited d/f in 2 places, at lines 1, 2."
    assert Path("d/f").read_text() == "xx\nxx\n"


def test_a_failed_write_leaves_the_file_whole(monkeypatch):
    def fail(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_file("f", "old")
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(OSError, match=r"No space left on device: '.*/f'"):
        write_file("f", "new")
    assert (os.listdir(), Path("f").read_text()) == (["f"], "old")

import os

import pytest

from ferrule_cli import describe_files, encoding_of


def preview(task, folder):
    return describe_files(task, {"folder": str(folder)}).removeprefix(task).strip()


@pytest.mark.parametrize(
    "task",
    [
        "Sum sales.csv.",
        "Sum 'sales.csv'",
        "Sum (./sales.csv)?",
        "Sum SALES.CSV",
        "请汇总sales.csv的数据",
        "Sum {}/sales.csv",
    ],
)
def test_a_file_is_found_however_the_task_names_it(folder, task):
    expected = "has 26 bytes. Its first lines are:\nitem,amount\nnail,3\nbolt,4"
    assert preview(task.format(folder), folder) == f"The file 'sales.csv' {expected}"


@pytest.mark.parametrize("task", ["Sum presales.csv", "Sum sales.csv.bak", "Sum /elsewhere/sales.csv", "Sum the sales"])
def test_another_name_is_not_that_file(folder, task):
    assert preview(task, folder) == ""


def test_names_with_spaces_and_in_folders(folder):
    (folder / "2024").mkdir()
    (folder / "2024" / "q1.csv").write_text("quarter")
    (folder / "old sales.csv").write_text("old")
    shown = preview("Compare 2024/q1.csv with old sales.csv", folder)
    assert [line for line in shown.splitlines() if line and not line.startswith("The file")] == ["quarter", "old"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(folder, encoding, newline):
    (folder / "menu.csv").write_bytes(f"dish;price{newline}crème;4 €{newline}".encode(encoding))
    first, *lines = preview("menu.csv", folder).splitlines()
    assert lines == ["dish;price", "crème;4 €"]
    assert (f"encoding={encoding!r}" in first) == (encoding != "utf-8")


def test_blank_lines_and_a_stray_nul_hide_no_row(folder):
    (folder / "export.csv").write_bytes(b"item,amount\n\n  \nnail\0,3\nbolt,4\nnut,5\n")
    assert preview("export.csv", folder).splitlines()[1:] == ["item,amount", "nail\\x00,3", "bolt,4", "nut,5"]


def test_binary_and_large_files_are_kept_short(folder):
    (folder / "book.xlsx").write_bytes(b"PK\x03\x04\x14\x00\x06\x00")
    (folder / "wide.txt").write_text(("é" * 300_000 + "\n") * 9, encoding="utf-8")
    assert preview("book.xlsx", folder) == "The file 'book.xlsx' has 8 bytes."
    shown = preview("wide.txt", folder)
    assert "5,400,009 bytes. Its first" in shown
    assert len(shown) < 1500


def test_hidden_files_links_that_lead_out_and_pipes_are_not_shown(folder):
    (folder / ".env").write_text("KEY=1")
    (folder.parent / "outside.txt").write_text("private")
    (folder / "to-hidden.txt").symlink_to(".env")
    (folder / "to-outside.txt").symlink_to("../outside.txt")
    os.mkfifo(folder / "pipe.txt")
    assert preview("Read .env, to-hidden.txt, to-outside.txt, ../outside.txt and pipe.txt", folder) == ""


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("id,ok\n1,да\n", "cp1251"), ("id,city\n" + "1,Oslo\n" * 9000 + "2,北京\n", "gbk")],
    ids=["cp1251", "gbk"],
)
def test_another_code_page_is_not_shown_as_western_text(folder, text, encoding):
    (folder / "a.csv").write_bytes(data := text.encode(encoding))
    unread = "It is binary, or in an encoding other than Unicode and Windows-1252."
    assert preview("a.csv", folder) == f"The file 'a.csv' has {len(data):,} bytes. {unread}"


@pytest.mark.parametrize("text", ["naïve", "£5 + £3", "10 µm ± ½", "ação", "“Ääliö”", "\x1b[31mcafé\x1b[0m"])
def test_short_western_text_is_not_taken_for_another_code_page(text):
    assert [encoding_of(text.encode(each)) for each in ("cp1252", "utf-8")] == ["cp1252", "utf-8"]

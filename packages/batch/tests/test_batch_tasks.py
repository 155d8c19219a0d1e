import csv
import datetime
import json
import os
import random

import pytest

from ferrule import ConfigurationError
from ferrule_batch import TaskSet

TASKS = [("Café, or thé?", "thé"), ('Say "hi";\nthen stop', "42")]
CLEAN = 'task,expected\n"Café, or thé?",thé\n"Say ""hi"";\nthen stop",42\n'
SEMICOLONS = 'task;expected\nCafé, or thé?;thé\n"Say ""hi"";\nthen stop";42\n'
RECORDS = [{"Question": task, "Answer": expected} for task, expected in TASKS]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="tasks.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def read(source, **options):
    return [(task.task, task.expected) for task in TaskSet(source, **options)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("task;", "task\t").replace("?;", "?\t").replace('";42', '"\t42').encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("task,expected", " QUESTION , Answer ,,"),
        CLEAN.replace("thé\n", "thé ,\n\n,\ntask,expected\n") + "\n \n",
        "Questions, week 3\nTask\n\n" + CLEAN,
        JSONL,
        ("\n" + JSONL.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(saved, content):
    assert [task.id for task in TaskSet(saved(content))] == [task.id for task in TaskSet(RECORDS)]
    assert read(saved(content)) == TASKS


def test_legacy_encodings(saved):
    with pytest.warns(UserWarning, match="cp1252"):
        assert read(saved(CLEAN.encode("cp1252"))) == TASKS
    japanese = saved("task,expected\nこんにちは,はい\n".encode("shift_jis"))
    with pytest.raises(ConfigurationError, match="--encoding"):
        read(japanese)
    assert read(japanese, encoding="shift_jis") == [("こんにちは", "はい")]


def test_whatever_a_csv_writer_writes_is_read_back(tmp_path):
    chance, path = random.Random(0), tmp_path / "tasks.csv"
    for _ in range(60):
        cells = ["".join(["a", *chance.choices(',;\t|"\n\u2028 é{', k=6), "z"]) for _ in range(6)]
        tasks = list(zip(cells[:3], cells[3:], strict=True))
        with path.open("w", encoding=chance.choice(["utf-8", "utf-16"]), newline="") as file:
            csv.writer(file, delimiter=chance.choice(",;\t|")).writerows([("task", "expected"), *tasks])
        assert read(path) == tasks


def test_a_lone_column_keeps_its_commas(saved):
    assert read(saved('task\nOne, two; three\n"Four, five"\n')) == [("One, two; three", None), ("Four, five", None)]


def test_a_title_that_could_be_a_header(saved):
    assert read(saved("Task\nquestion;topic\na;question\n")) == [("a", None)]


def test_only_a_plain_file_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("pipe", "not a plain file"), (".", "not a plain file"), ("lost.csv", "No such file")]:
        with pytest.raises(ConfigurationError, match=message):
            read(tmp_path / name)


def test_a_json_array_a_parquet_file_and_a_data_frame(saved, tmp_path):
    import pandas

    assert read(saved(json.dumps(RECORDS, indent=2), "tasks.json")) == TASKS
    frame = pandas.DataFrame([*RECORDS, {"Question": "Open"}])
    frame.to_parquet(tmp_path / "tasks.parquet")
    assert read(tmp_path / "tasks.parquet") == read(frame) == [*TASKS, ("Open", None)]


def test_a_workbook(tmp_path):
    import openpyxl

    book, path = openpyxl.Workbook(), tmp_path / "tasks.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Quiz")
    for row in [["Quiz"], [], [None, "ID", "Task", "Expected"], [None, 1.0, "Sum?", 42], []]:
        sheet.append(row)
    sheet.append([None, 2, "When?", datetime.date(2024, 2, 1), "a note"])
    book.save(path)
    assert [(task.id, task.task, task.expected) for task in TaskSet(path)] == [
        ("1", "Sum?", 42),
        ("2", "When?", "2024-02-01"),
    ]
    book.copy_worksheet(sheet)["C4"] = "Product?"
    book.save(path)
    with pytest.raises(ConfigurationError, match="choose one of 'Quiz', 'Quiz Copy' with --sheet"):
        read(path)
    assert read(path, sheet="quiz copy")[0] == ("Product?", 42)


def test_columns_named_by_the_user(saved):
    path = saved("question,Prompt,answer,Gold Label\nq,p,a,g\n")
    assert read(path, task_column="prompt", expected_column="gold_label") == [("p", "g")]
    with pytest.raises(ConfigurationError, match=r"No column is named 'gold', only 'question', .*--expected-column"):
        read(path, expected_column="gold")
    with pytest.raises(ConfigurationError, match="No task has a field named 'gold'"):
        read(RECORDS, expected_column="gold")


def test_attachments_are_found_beside_the_file(saved, tmp_path):
    (tmp_path / "data").mkdir()
    first, second = str(saved("", "a, b.txt")), str(saved("", "data/c.txt"))
    path = saved('task,attachments\none,"a, b.txt"\ntwo,data\\c.txt; data/c.txt\nthree,\n')
    assert [task.attachments for task in TaskSet(path)] == [(first,), (second, second), ()]


def test_repeated_tasks_get_ids_of_their_own():
    ids = [task.id for task in TaskSet(["a", "b", "a", "a"])]
    assert ids[2:] == [f"{ids[0]}-2", f"{ids[0]}-3"]


def test_a_number_that_reads_in_two_ways(saved):
    path = saved("task;expected\na;1,234\n")
    with pytest.raises(ConfigurationError, match=r"line 2: The answer 1,234 is ambiguous.*--decimal"):
        read(path)
    assert [read(path, decimal=mark)[0][1] for mark in ",."] == ["1.234", "1,234"]
    assert read(saved("task;expected\na;1,234\nb;0.5\n"))[0][1] == "1,234"
    with pytest.raises(ConfigurationError, match=r"1\.234 is ambiguous"):
        read(saved("task\texpected\na\t1.234\nb\t0,5\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "There is no task"),
        ("task,expected\n", "There is no task"),
        ("prompt,gold\na,b\n", "No column is named 'task' or 'question', only 'prompt', 'gold'.*--task-column"),
        ("task,question\na,b\n", "Both 'task' and 'question' could be the task column: choose with --task-column"),
        ("task,expected,answer\na,b,c\n", "choose with --expected-column"),
        ("task,Task\na,b\n", "rename one"),
        ("task,expected\na,1\nOne, two,3\n", "Line 3 has 3 cells and the header 2: put quotes"),
        ('task,expected\na,1\n"open,2\nb,3\n', "Line 3 is not valid CSV"),
        ("task,expected\n,1\n", "In line 2: The task is empty"),
        ("task,expected\na,#N/A\n", "holds the error #N/A"),
        ("id,task\n1,a\n1,b\n", "In line 3: The id '1' is taken"),
        ("task,attachments\na,lost.pdf\n", "The attachment 'lost.pdf' is not a file"),
        ('{"task": "a"}\n{"task": \n', "Line 2 is not valid JSON"),
        ('{"task": "a"}\n[1]\n', "Line 2 is a list"),
        ('{"task": ["a"]}\n', "must be text"),
        pytest.param('{"task": ' + "[" * 100_000, "not valid JSON", id="deep"),
        pytest.param("task\n" + "a" * 10_000_001, "Line 2 has over 10,000,000 characters", id="long"),
        (b"PK\x03\x04 broken", "not a readable .xlsx"),
        (b"PAR1 broken", "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0", "save it as plain .xlsx"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not UTF-8 text"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(ConfigurationError, match=rf"tasks\.csv: .*{message}"):
        TaskSet(saved(content))


@pytest.mark.parametrize(("answer", "encoding"), [("Москва", "cp1251"), ("да", "cp1251"), ("北京", "gbk")])
def test_another_code_page_is_refused_by_the_files_name(saved, answer, encoding):
    path = saved(f"task,expected\nWhat is the capital?,{answer}\n".encode(encoding))
    with pytest.raises(ConfigurationError, match=r"tasks\.csv.*--encoding"):
        read(path)
    assert read(path, encoding=encoding) == [("What is the capital?", answer)]

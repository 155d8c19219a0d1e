import base64
import io
import socket
from pathlib import Path

import pytest

from ferrule.testing import code
from ferrule_cli import ExitCode
from ferrule_conformance.chat_server import Call, Fault, Reply

DONE = code("final_answer('done')")
KEY = "very-private-key-1234"


def said(request):
    """The last message's text."""
    content = request.body["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def test_code_reads_the_folder_and_the_answer_alone_goes_to_standard_output(ferrule, server, model):
    server.queue(
        "I will look.\n" + code("import csv\nrows = list(csv.DictReader(open('sales.csv')))\nprint(len(rows), 'rows')"),
        code("final_answer(sum(int(row['amount']) for row in rows))"),
    )
    result = ferrule("run", "Total of sales.csv?", *model, "--api-key", "none")
    assert (result.code, result.out) == (0, "7\n")
    for shown in ("I will look.", "import csv", "Output: 2 rows", "11 tokens in, 7 out"):
        assert result.err.count(shown) == (2 if "tokens" in shown else 1)
    assert "\x1b" not in result.err
    assert "item,amount\nnail,3" in said(server.requests[0])


@pytest.mark.parametrize(("name", "flags"), [(".env", []), ("sales.csv", ["--no-folder"]), ("../outside.txt", [])])
def test_what_is_not_granted_reaches_neither_the_code_nor_the_model(ferrule, server, model, folder, name, flags):
    (folder / name).write_text("private words")
    server.queue(code(f"print(open({name!r}).read())"), code(f"print(open({str(folder / name)!r}).read())"), DONE)
    assert ferrule("run", f"Read {name}", *model, *flags).code == 0
    assert b"private words" not in server.requests[-1].raw
    assert server.requests[-1].raw.count(b"Error:\\nTraceback") == 2


def test_an_attached_file_from_elsewhere_is_shown_and_readable(ferrule, server, model, folder):
    notes = folder.parent / "notes.txt"
    notes.write_text("first line\n")
    server.queue(code(f"final_answer(open({str(notes)!r}).read())"))
    assert ferrule("run", "Read it", "--file", "../notes.txt", *model).out == "first line\n"
    assert f"{str(notes)!r} has 11 bytes" in said(server.requests[0])


def test_code_writes_only_where_it_is_allowed(ferrule, server, model, folder):
    (folder / "out").mkdir()
    writes = [code(f"open({str(folder / name)!r}, 'w').write('new')") for name in ("sales.csv", "out/made.txt")]
    server.queue(*writes, DONE)
    assert ferrule("run", "Write", "--write", "out", *model).code == 0
    assert (folder / "sales.csv").read_text().startswith("item")
    assert (folder / "out" / "made.txt").read_text() == "new"


def test_a_file_that_the_answer_names_outlasts_the_command(ferrule, server, model, folder):
    server.queue(code("import pathlib\nfile = pathlib.Path('made.txt')\nfile.write_text('new')\nfinal_answer(file)"))
    assert Path(ferrule("run", "Write", *model).out.strip()).read_text() == "new"
    assert not (folder / "made.txt").exists()


def test_an_image_is_sent_upright(ferrule, server, model):
    from PIL import Image

    exif = Image.Exif()
    exif[0x0112] = 6  # as a phone that is held upright saves it
    Image.new("RGB", (40, 20)).save("photo.jpg", exif=exif)
    server.queue(DONE)
    assert ferrule("run", "Look", "--image", "photo.jpg", *model).code == 0
    [url] = [part["image_url"]["url"] for part in server.requests[0].body["messages"][-1]["content"][1:]]
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (20, 40)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_task_on_standard_input_reads_alike_however_it_was_saved(ferrule, server, model, encoding):
    server.queue(DONE)
    assert ferrule("run", *model, "--no-store", stdin="Café?\r\nNow.\r\n".encode(encoding)).out == "done\n"
    assert said(server.requests[0]) == "Task: Café?\nNow."


def test_the_flags_of_smolagents(ferrule, server):
    server.queue(code("import platform, shlex\nfinal_answer(shlex.quote('a b'))"))
    flags = ["--model-type", "OpenAIModel", "--model-id", "m", "--api-base", server.url, "--verbosity-level", "0"]
    result = ferrule("run", *flags, "--imports", "platform", "shlex", "Quote this")
    assert (result.out, result.err) == ("'a b'\n", "")
    assert said(server.requests[0]) == "Task: Quote this"
    assert "platform, shlex" in server.requests[0].body["messages"][0]["content"]


def test_confined_code_imports_anything(ferrule, server, model):
    server.queue(code("import subprocess\nfinal_answer('imported')"))
    assert ferrule("run", "Go", *model).out == "imported\n"
    assert b"any module that is installed" in server.requests[0].raw


@pytest.mark.parametrize("flags", [["--imports"], ["--imports", "shlex"], ["--executor", "inprocess"]])
def test_with_a_list_or_unconfined_only_the_usual_imports_are_added(ferrule, server, model, flags):
    server.queue(code("import subprocess\nfinal_answer('imported')"), code("import csv, json\nfinal_answer('done')"))
    assert ferrule("run", "Go", *model, *flags).out == "done\n"


def test_the_memory_limit_is_set(ferrule, server, model):
    server.queue(code("data = b'x' * 400_000_000\nfinal_answer('it fits')"), DONE)
    assert ferrule("run", "Go", "--memory-mb", "200", "--no-store", *model).out == "done\n"
    assert b"200" in server.requests[1].raw


def test_a_long_block_prints_each_line_once(ferrule, server, model):
    server.queue(code("import time\nfor n in range(5):\n    print('tick', n)\n    time.sleep(0.25)\n6 * 7"), DONE)
    shown = ferrule("run", "Go", *model).err
    assert [shown.count(text) for text in (*(f"tick {n}" for n in range(5)), "Last value: 42")] == [1] * 6


def test_json_calls(ferrule, server, model):
    server.queue(Reply(calls=[Call("final_answer", {"answer": "called"})]))
    assert ferrule("run", "Go", "--action-type", "tool_calling", *model).out == "called\n"


def test_model_options_reach_the_request(ferrule, server, model):
    server.queue(DONE)
    ferrule("run", "Go", *model, "--temperature", "0", "--max-tokens", "1,000", "--model-option", "top_p=0.5")
    body = server.requests[0].body
    assert (body["temperature"], body["max_tokens"], body["top_p"]) == (0, 1000, 0.5)


def test_json_output(ferrule, server, model):
    server.queue(code("final_answer({'tags': {'b', 'a'}, 3: float('nan'), 'text': '\\x1b[2J'})"))
    assert ferrule("run", "Go", "--json", "--run-id", "r", *model).json == {
        "run_id": "r",
        "state": "success",
        "output": {"tags": ["a", "b"], "3": None, "text": "\x1b[2J"},
        "error": None,
        "pending": None,
        "token_usage": {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18},
    }


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_escape_codes_stay_text(ferrule, server, model, stream):
    server.queue("Hm \x1b[2J\n" + code("print('\\x1b]0;title\\x07')\nfinal_answer('\\x1b[31m[bold]red\\x9b')"))
    result = ferrule("run", "Go \x1b[1m", stream, *model)
    assert result.out == "\\x1b[31m[bold]red\\x9b\n"
    assert "Hm \\x1b[2J" in result.err
    assert not set("\x1b\x07\x9b") & set(result.err)


def test_a_long_integer_is_printed(ferrule, server, model):
    server.queue(code("final_answer(10 ** 5000)"), code("final_answer(16 ** 100_000)"))
    assert ferrule("run", "Go", *model).out == f"1{'0' * 5000}\n"
    assert ferrule("run", "Go", "-q", "--json", *model).json["output"] == f"0x1{'0' * 100_000}"


def test_running_out_of_steps_prints_the_guess_and_fails(ferrule, server, model):
    server.queue(code("x = 1"), "Perhaps 7")
    result = ferrule("run", "Go", "--max-steps", "1", *model)
    assert (result.code, result.out) == (ExitCode.FAILED, "Perhaps 7\n")
    assert "raise --max-steps" in result.err


@pytest.mark.parametrize(
    ("replies", "plan"), [(b"y\n", "1. Old."), (b"what\nedit\n1. New.\n2. More.\n.\nYES\n", "1. New.\n2. More.")]
)
def test_a_plan_is_accepted_or_edited(ferrule, server, model, replies, plan):
    server.queue("1. Old.", code("x = 1"), DONE)
    result = ferrule("run", "Go", "--plan", *model, stdin=replies)
    assert (result.out, result.err.count("1. Old.")) == ("done\n", 1)
    assert [each["content"] for each in server.requests[1].body["messages"] if each["role"] == "assistant"] == [plan]


@pytest.mark.parametrize("replies", [b"n\n", b"", b"\n", b"yes but not the second step\n"])
def test_nothing_of_a_plan_runs_without_a_plain_yes(ferrule, server, model, replies):
    server.queue("1. Pay.", DONE)
    result = ferrule("run", "Go", "--plan", "-q", *model, stdin=replies)
    assert (result.code, result.out, len(server.requests)) == (ExitCode.INTERRUPTED, "", 1)
    assert "1. Pay." in result.err


def test_a_rejected_key_is_one_sentence_without_the_key(ferrule, server, model, folder):
    server.queue(*[Fault(401, f"Incorrect key: {KEY}")] * 2)
    result = ferrule("run", "Go", "-q", *model, "--api-key", KEY)
    assert (result.code, result.out, result.err.count("\n")) == (ExitCode.FAILED, "", 1)
    as_json = ferrule("run", "Go", "--json", *model, f"--api-key={KEY}")
    assert as_json.json["state"] == "failed"
    assert KEY not in result.err + as_json.out + as_json.err
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    stored = b"".join(file.read_bytes() for file in (folder.parent / "data" / "ferrule").iterdir())
    assert b"api_base" in stored
    assert KEY.encode() not in stored


def test_an_unreachable_server_is_one_sentence(ferrule, monkeypatch):
    from ferrule.models import RetryPolicy

    monkeypatch.setattr(RetryPolicy, "wait_after", lambda *_: None)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        result = ferrule("run", "Go", "-q", "--model", "openai:m", "--api-base", f"http://{address}/v1")
    assert (result.code, result.err.count("\n")) == (ExitCode.FAILED, 1)
    assert address in result.err


def test_a_reply_of_endless_blank_lines_is_shown_shortened(ferrule, server, model):
    server.queue("Hm." + "\n" * 1_000_000 + "So. " + code("final_answer(1)"))
    result = ferrule("run", "Go", "--no-store", *model)
    assert (result.out, "characters truncated" in result.err) == ("1\n", True)

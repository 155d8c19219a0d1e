import os
import subprocess
import sys

import pytest

from ferrule.testing import code
from ferrule_cli import ExitCode, interactive_mode, load_model, parse_arguments, run_smolagent

KEY = "very-private-key-1234"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rnu"], "Did you mean 'run'?"),
        (["What is 2 + 2?"], 'ferrule run "TASK"'),
        ([f"--api-key={KEY}", "run"], "Put a command before --api-key,"),
        (["run"], "The task is empty"),
        (["run", "What", "is", "it"], "in quotes"),
        (["run", "Go", "--max-step", "3"], "Did you mean '--max-steps'?"),
        (["run", "Go", f"--api-kye={KEY}"], "Did you mean '--api-key'?"),
        (["run", "Go", "--max-steps", "0"], "--max-steps: give an integer above 0"),
        (["run", "Go", "--timeout", "nan"], "give a number above 0"),
        (["run", "Go", "--temperature", "warm"], "at least 0"),
        (["run", "Go", "--model-option", "top_p"], "KEY=VALUE"),
        (["run", "Go", "--model", ""], "has no name"),
        (["run", "Go", "--model", "opnai:m"], "Did you mean 'openai'?"),
        (["run", "Go", "--model", "openai"], "openai:MODEL_ID"),
        (["run", "Go", "--model", "openai:m"], "OPENAI_API_KEY"),
        (["run", "Go", "--model", "openai:m", "--model-id", "n"], "Give either"),
        (["run", "Go", "--api-base", "http://127.0.0.1/v1"], "need a model"),
        (["run", "Go", "--file", "absent.csv"], "absent.csv does not exist"),
        (["run", "Go", "--file", "."], "--read"),
        (["run", "Go", "--image", "sales.csv"], "cannot be read as an image"),
        (["run", "Go", "--config", "absent.yaml"], "absent.yaml cannot be read"),
        (["run", "Go", "--config", os.devnull], "not a regular file"),
        (["run", "Go", "--store", "x", "--no-store"], "not allowed with"),
        (["resume"], "Name the run"),
        (["runs", "delete"], "Name the runs"),
        (["runs", "--store", "runs.db"], "sqlite:///runs.db"),
        (["resume", "r", "--approve", "--deny"], "not allowed with"),
    ],
)
def test_bad_usage_is_one_line_with_the_fix(ferrule, words, message):
    result = ferrule(*words)
    assert (result.code, result.out, result.err.count("\n")) == (ExitCode.USAGE, "", 1)
    assert message in result.err
    assert KEY not in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tools", "user_inptu"], "Did you mean 'user_input'?"),
        (["--tools", "bank:pya"], "Did you mean 'pay'?"),
        (["--executor", "locl"], "Did you mean 'local'?"),
        (["--folder", "absent"], "There is no directory"),
        (["--run-id", ""], "1 to 200 characters"),
    ],
)
def test_a_wrong_part_stops_before_any_request(ferrule, server, model, flags, message):
    result = ferrule("run", "Go", *model, *flags)
    assert (result.code, server.requests) == (ExitCode.USAGE, [])
    assert message in result.err


@pytest.mark.parametrize(
    ("stdin", "flags", "message"),
    [
        (b"x" * 1_000_001, [], "1,000,000 bytes"),
        (b"\x89PNG\r\n\x1a\n\0\0", [], "not text"),
        (b"Go", ["--plan"], "reply"),
    ],
    ids=["large", "binary", "plan"],
)
def test_standard_input_that_cannot_be_used(ferrule, model, stdin, flags, message):
    result = ferrule("run", "-", *model, *flags, stdin=stdin)
    assert result.code == ExitCode.USAGE
    assert message in result.err


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_line(ferrule, folder, server, model):
    with (folder / "bank.py").open("a") as module:
        module.write("import warnings\nwarnings.warn('The bank is closed.')\n")
    server.queue(code("final_answer(1)"))
    assert ferrule("run", "Go", "-q", "--tools", "bank:pay", *model).err == "ferrule: The bank is closed.\n"


def test_a_huge_image_is_refused(ferrule, model):
    from PIL import Image

    Image.new("1", (8000, 7000)).save("huge.png")
    assert "50,000,000 pixels" in ferrule("run", "Go", "--image", "huge.png", *model).err


def test_with_no_model_at_all_the_extra_is_named(ferrule, monkeypatch):
    monkeypatch.setenv("FERRULE_PLUGINS", "ferrule-cli")
    result = ferrule("run", "Go")
    assert result.code == ExitCode.USAGE
    assert 'the extra "local" with `' in result.err


@pytest.mark.parametrize("name", ["run", "chat", "resume", "runs", "show"])
def test_help(ferrule, name):
    result = ferrule(name, "--help")
    assert result.code == 0
    assert result.out.startswith(f"usage: ferrule {name}")
    assert result.out == ferrule("help", name).out
    assert f"\n  {name} " in ferrule("--help").out


def test_help_imports_no_sdk_renderer_or_database():
    program = "import sys, ferrule_cli; ferrule_cli.main(['run', '--help']); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr.split()
    assert "ferrule_cli._run" in loaded
    assert not {"openai", "rich", "prompt_toolkit", "peewee", "jinja2", "yaml", "asyncio"} & set(loaded)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Linux alone has a device that is always full")
def test_a_full_disk_is_one_sentence():
    with open("/dev/full", "w") as full:
        result = subprocess.run([sys.executable, "-m", "ferrule_cli", "--version"], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"ferrule: The disk is full: free some space and try again.\n")


def test_closed_streams_are_taken_as_empty(folder):
    def closing(redirections, *words):
        script = f'exec "$0" -m ferrule_cli "$@" {redirections}'
        return subprocess.run(["sh", "-c", script, sys.executable, *words], capture_output=True, text=True)

    assert closing(">&- 2>&-", "--version").returncode == 0
    assert closing("<&-", "run").stderr.startswith("ferrule: The task is empty")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-m", "ferrule_cli", "--version"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (ExitCode.CLOSED_PIPE, b"")


def test_the_functions_of_smolagents(folder, server, monkeypatch):
    args = parse_arguments(["Go", "--model-type", "OpenAIModel", "--model-id", "m", "--imports", "shlex"])
    assert (args.prompt, args.action_type, args.tools, args.imports) == ("Go", "code", [], ["shlex"])
    assert load_model(args.model_type, args.model_id, server.url).model_id == "m"

    replies = iter(["", "", "openai", "m", "", server.url, "", "shlex", "Quote"])
    monkeypatch.setattr("builtins.input", lambda: next(replies))
    prompt, tools, kind, model_id, provider, api_base, api_key, imports, action_type = interactive_mode()
    server.queue(code("import shlex\nfinal_answer(shlex.quote('a b'))"))
    assert run_smolagent(prompt, tools, kind, model_id, api_base, api_key, imports, provider, action_type) == "'a b'"
    assert not (folder.parent / "data").exists()

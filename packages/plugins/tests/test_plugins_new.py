"""`ferrule plugins new`: each kind is written outside the workspace, built, installed, tested and used by name."""

import os
import re
from pathlib import Path

import pytest

from ferrule_cli import main
from ferrule_conformance.chat_server import ChatServer

USES = {
    "tools": """
        built = agent(tool_call("count_words", text="a b c"), tools=["acme-demo"])
        built.run("Count.")
        print(built.memory.steps[1].observations == "3")
    """,
    "hooks": """
        def leak() -> str:
            "Leak."
            return "sk-0123456789abcdef"
        built = agent(tool_call("leak"), tools=[leak], plugins=["acme-demo"])
        built.run("Go.")
        print(built.memory.steps[1].observations == "[hidden]")
    """,
    "model": """
        import pathlib
        pathlib.Path("agent.yaml").write_text("model: {name: 'acme-demo:m', api_base: '${URL}'}\\nverbosity_level: -1")
        print(ferrule.load_agent("agent.yaml").run("Go.") == 42)
    """,
    "executor": """
        model = ScriptedModel(code("final_answer(6 * 7)"))
        built = ferrule.CodeAgent([], model, executor_type="acme-demo", verbosity_level=-1)
        print(built.run("Go.") == 42 and type(built.python_executor).__name__ == "AcmeDemoExecutor")
    """,
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.needs("an install")
@pytest.mark.parametrize("kind", USES)
def test_a_new_plugin_passes_its_suite_and_works_by_name(site, kind):
    assert main(["plugins", "new", "acme-demo", "--kind", kind]) == 0
    pip = ["-m", "pip", "--isolated", "--disable-pip-version-check", "install", "--no-index", "--no-build-isolation"]
    done = site.start(*pip, "--no-deps", "--target", site.packages, "./acme-demo")
    assert done.returncode == 0, done.stderr
    tested = site.start("-m", "pytest", "-q", cwd="acme-demo", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert tested.returncode == 0, tested.stdout
    assert int(re.search(r"(\d+) passed", tested.stdout)[1]) >= 10
    with ChatServer(default="<code>final_answer(42)</code>") as server:
        assert site.python(USES[kind], URL=server.url) == ["True"]
    if kind == "executor":  # it confines nothing yet
        Path("policy.yaml").write_text("require_confinement: true")
        script = """
            model = ScriptedModel(code("final_answer('ran')"))
            attempt(lambda: ferrule.CodeAgent([], model, executor_type="acme-demo", verbosity_level=-1).run("Go."))
        """
        assert "confine" in site.python(script, FERRULE_POLICY="policy.yaml")[0]


@pytest.mark.needs("an install")
def test_the_tutorial_gives_a_working_plugin(site):
    """Its blocks that are titled with a path are files to write, and its commands are followed."""
    page = (Path(__file__).parents[3] / "docs/plugins.md").read_text(encoding="utf-8")
    assert main(re.search(r"^ferrule (plugins new .*)$", page, re.MULTILINE)[1].split()) == 0
    files = re.findall(r'^```py title="(\S+)"\n(.*?)^```', page, re.MULTILINE | re.DOTALL)
    assert len(files) == 3
    for path, content in files:
        Path("acme-dates", path).write_text(content, encoding="utf-8")
    site.install(Path("acme-dates"))
    tested = site.start("-m", "pytest", "-q", cwd="acme-dates", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert tested.returncode == 0, tested.stdout
    assert re.search(r"```text\n(.*?)```", page, re.DOTALL)[1] in site.ferrule("plugins").stdout


def test_the_next_steps_ask_an_index_only_for_other_libraries(capsys, monkeypatch):
    monkeypatch.setattr("ferrule_plugins._command.find_spec", lambda name: None)
    assert main(["plugins", "new", "acme-demo", "--kind", "model"]) == 0
    printed = capsys.readouterr().out
    assert 'For its tests, install the extra "testing" with `' in printed
    for text in (printed, Path("acme-demo/README.md").read_text()):
        steps = re.findall(r"^ *pip install (.*)", text, re.MULTILINE)
        assert steps == ["--no-deps -e .", '"httpx>=0.28" "httpx-sse>=0.4.3" "pillow>=10"']


def test_the_prefix_ferrule_is_not_part_of_the_registered_name(capsys):
    os.mkdir("my folder")
    assert main(["plugins", "new", "ferrule-tide_2", "--kind", "model", "--folder", "my folder"]) == 0
    assert "cd 'my folder'" in capsys.readouterr().out
    registration = Path("my folder/src/ferrule_tide_2/plugin.py").read_text()
    assert '{"tide_2": "ferrule_tide_2.model:Tide2Model"}' in registration


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(
            ([name], "cannot name a package")
            for name in ("../up", "My Plugin", "2fast", "a-", 'a"b', "a" * 41, "", "a\n")
        ),
        *(([name], "Python already uses the name") for name in ("json", "class", "pytest", "ferrule", "ferrule-cli")),
        (["ferrule-local", "--kind", "executor"], "The executor 'local' is already installed"),
        (["demo", "--kind", "tool"], "invalid choice"),
    ],
)
def test_a_bad_name_or_kind_writes_nothing(arguments, message, capsys):
    assert main(["plugins", "new", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == []


@pytest.mark.parametrize("path", ["demo", "demo/pyproject.toml"])
def test_nothing_is_overwritten(path, capsys):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("mine")
    assert main(["plugins", "new", "demo"]) == 2
    assert "demo already exists" in capsys.readouterr().err
    assert Path(path).read_text() == "mine"

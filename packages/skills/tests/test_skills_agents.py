import pytest

from ferrule import CodeAgent, RunPaused, ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_cli import main
from ferrule_conformance.chat_server import ChatServer
from ferrule_skills import Skills

RULE = "Always round to whole crates."
ACTIVATE, ANSWER = ("activate_skill", {"name": "tally"}), ("final_answer", {"answer": "done"})
both_kinds = pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])


@tool(requires_approval=True)
def wait() -> None:
    """Pause."""


def repeat(text: str) -> str:
    """Say it again."""
    return text


def script(kind, *actions):
    if kind is CodeAgent:
        return ScriptedModel([code(f"{name}(**{arguments!r})") for name, arguments in actions])
    return ScriptedModel([tool_call(name, **arguments) for name, arguments in actions])


def text_of(request):
    return "\n".join(message.text for message in request.messages)


def run(kind, model, skills, tools=(), **options):
    with kind(tools, model, plugins=[skills], verbosity_level=-1, **options) as agent:
        agent.run("Go.")
    return text_of(model.requests[-1])


@both_kinds
def test_the_prompt_has_the_description_and_activation_adds_the_rest(kind, tally):
    run(kind, model := script(kind, ACTIVATE, ANSWER), Skills(tally))
    before, after = map(text_of, model.requests)
    assert ("- tally: Adds up numbers." in before, RULE in before, after.startswith(before)) == (True, False, True)
    assert (after.count(RULE), "scripts/add.py" in after, "A crate holds" in after) == (1, True, False)


@pytest.mark.parametrize("block", ["activate_skill('tally')\nx = 1", "activate_skill('tally')\nprint(1)\n1 / 0"])
def test_instructions_are_shown_once_though_the_code_prints_none(tally, block):
    model = ScriptedModel([code(block), code("2"), code("final_answer(1)")])
    assert run(CodeAgent, model, Skills(tally)).count(RULE) == 1


@both_kinds
def test_long_instructions_arrive_whole(kind, write_skill):
    body = "\n".join(f"Rule {number}." for number in range(9000))
    skills = Skills(write_skill("tally", f"---\ndescription: Long.\n---\n{body}"))
    seen = run(kind, script(kind, ACTIVATE, ANSWER), skills)
    assert (body in seen, seen.count("Rule 1.")) == (True, 1)
    assert "over half of context_tokens" in run(kind, script(kind, ACTIVATE, ANSWER), skills, context_tokens=8000)


@both_kinds
@pytest.mark.parametrize("strategy", ["trim", "window"])
def test_an_active_skill_outlasts_a_resume_and_compaction(kind, strategy, tally, tmp_path):
    def agent(model):
        options = {"context_tokens": 3000, "context_strategy": strategy, "store": f"sqlite:///{tmp_path}/runs.db"}
        return kind([wait, repeat], model, plugins=[Skills(tally)], verbosity_level=-1, **options)

    with agent(script(kind, ACTIVATE, ("wait", {}))) as first, pytest.raises(RunPaused):
        first.run("Go.", run_id="r")
    long_steps = [("repeat", {"text": f"{number} " + "word " * 400}) for number in range(8)]
    with agent(model := script(kind, *long_steps, ANSWER, *long_steps, ANSWER)) as second:
        second.resume("r", approve=True)
        assert all(RULE in text_of(request) for request in model.requests)
        assert "These skills are active" in text_of(model.requests[-1])
        second.run("A new conversation.")
        assert RULE not in text_of(model.requests[-1])


def test_a_sub_agent_has_its_own_active_skills_after_a_resume(tally, tmp_path):
    def agent(model, below):
        options = {"context_tokens": 3000, "context_strategy": "window", "verbosity_level": -1}
        helper = ToolCallingAgent([wait, repeat], below, name="helper", description="Helps.", **options)
        options |= {"managed_agents": [helper], "plugins": [Skills(tally)], "store": f"sqlite:///{tmp_path}/runs.db"}
        return ToolCallingAgent([repeat], model, **options)

    delegating = script(ToolCallingAgent, ("helper", {"task": "Go."}))
    with agent(delegating, script(ToolCallingAgent, ACTIVATE, ("wait", {}))) as first, pytest.raises(RunPaused):
        first.run("Go.", run_id="r")
    long_steps = [("repeat", {"text": f"{number} " + "word " * 400}) for number in range(6)]
    model, below = (script(ToolCallingAgent, *long_steps, ANSWER) for _ in range(2))
    with agent(model, below) as second:
        second.resume("r", approve=True)
    assert ["These skills are active" in text_of(each.requests[-1]) for each in (model, below)] == [False, True]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("activate_skill", {"name": "taly"}, "Did you mean 'tally'?"),
        ("read_skill_file", {"path": "./references/units.md"}, "A crate holds 12."),
        ("read_skill_file", {"path": "assets/large.bin"}, "read it with start=40000"),
        ("read_skill_file", {"path": "assets/large.bin", "start": 2_499_997}, "\n789"),
        ("read_skill_file", {"path": "../../canary"}, "has no file"),
        ("read_skill_file", {"path": ".env"}, "has no file"),
        ("run_skill_script", {"script": "/bin/sh"}, "has no file"),
        ("run_skill_script", {"script": "references/units.md"}, "is not a script"),
        ("run_skill_script", {"script": "scripts/hello", "args": ["$HOME; a"]}, "hello $HOME; a"),
        ("run_skill_script", {"script": "scripts/add.py", "args": ["x"]}, "invalid literal for int()"),
    ],
)
def test_what_the_tools_say(tally, tmp_path, name, arguments, expected):
    (tmp_path / "canary").write_text("private")
    model = script(ToolCallingAgent, (name, {"name": "tally", **arguments}), ANSWER)
    assert expected in run(ToolCallingAgent, model, Skills(tally))


def test_a_slow_script_is_stopped_and_keeps_its_output(tally):
    (tally / "slow.py").write_text("import time\nprint('a' * 50_000, 'so far')\ntime.sleep(600)")
    model = script(ToolCallingAgent, ("run_skill_script", {"name": "tally", "script": "slow.py"}), ANSWER)
    seen = run(ToolCallingAgent, model, Skills(tally), executor_kwargs={"timeout_seconds": 4})
    assert ("was stopped after 3.6 s" in seen, "so far" in seen) == (True, True)


def test_only_the_tools_that_are_of_use_are_provided(tally, write_skill, tmp_path):
    def tools(skills):
        run(ToolCallingAgent, model := script(ToolCallingAgent, ANSWER), skills)
        return [each.name for each in model.requests[0].tools_to_call_from][1:]

    assert tools(Skills(write_skill("a", "---\ndescription: A.\ndisable-model-invocation: true\n---"))) == []
    assert tools(Skills(write_skill("b", "---\ndescription: B.\n---"))) == ["activate_skill"]
    assert tools(Skills(tally, run_scripts=False)) == ["activate_skill", "read_skill_file"]


def test_the_command_line_loads_skills_only_with_the_flag_and_resumes_with_them(tally, tmp_path, monkeypatch, capsys):
    (tmp_path / "work/.agents").mkdir()
    (tmp_path / "work/.agents/skills").symlink_to(tally.parent)
    with ChatServer() as server:
        flags = ["--model", "openai:m", "--api-base", server.url, "--store", f"sqlite:///{tmp_path}/runs.db", "-q"]
        server.queue(code("final_answer(1)"), code("ask_user('Now?')\nfinal_answer(activate_skill('tally'))"))
        assert main(["run", "Go.", *flags]) == 0
        asking = ["--tools", "ask_user", "--no-ask", "--run-id", "r"]
        assert main(["run", "Go.", "--skills", ".agents/skills", *asking, *flags]) == 3
        monkeypatch.chdir(tmp_path)
        assert main(["resume", "r", "--answer", "yes", *flags]) == 0
    assert [b"Adds up numbers" in request.raw for request in server.requests] == [False, True]
    assert RULE in capsys.readouterr().out

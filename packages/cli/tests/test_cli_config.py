import argparse
import json
import re
import sys

import pytest

from ferrule.testing import ScriptedModel, code
from ferrule_cli import ExitCode, add_agent_arguments, agent_settings, build_agent

DONE = code("final_answer('done')")


@pytest.fixture
def config(folder, server, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "key-of-the-file")
    server.default = DONE
    (folder / "agent.yaml").write_text(
        f"model:\n  name: openai:from-file\n  api_base: {server.url}\n  api_key: ${{GATEWAY_KEY}}\n  temperature: 0.3\n"
        "executor: {name: local, timeout_seconds: 7, memory_mb: 900}\n"
        "instructions: Be brief.\nmax_steps: 4\nbudget: {tokens: 5000, seconds: 500}\nstore: sqlite:///file.db\n"
    )
    return ["--config", "agent.yaml"]


def parsed(*words):
    add_agent_arguments(parser := argparse.ArgumentParser())
    return parser.parse_args(words)


def test_flags_outrank_the_environment_which_outranks_the_file(ferrule, server, config, monkeypatch):
    ferrule("run", "Go", *config, "--run-id", "by-file")
    monkeypatch.setenv("FERRULE_MODEL", "openai:from-variable")
    monkeypatch.setenv("FERRULE_STORE", "sqlite:///variable.db")
    ferrule("run", "Go", *config, "--run-id", "by-variable")
    flags = ["--model", "openai:from-flag", "--temperature", "1", "--store", "sqlite:///flag.db"]
    ferrule("run", "Go", *config, "--run-id", "by-flag", *flags)

    sent = [(each.body["model"], each.body["temperature"]) for each in server.requests]
    assert sent == [("from-file", 0.3), ("from-variable", 0.3), ("from-flag", 1)]
    assert ferrule("runs", "--json", *config, *flags[-2:]).json[0]["run_id"] == "by-flag"
    assert ferrule("runs", "--json", *config).json[0]["run_id"] == "by-variable"
    monkeypatch.delenv("FERRULE_STORE")
    monkeypatch.delenv("GATEWAY_KEY")
    assert [run["run_id"] for run in ferrule("runs", "--json", *config).json] == ["by-file"]


def test_a_flag_changes_one_option_and_leaves_its_neighbours(config):
    with build_agent(parsed(*config, "--timeout", "2", "--budget-tokens", "9", "--max-steps", "6")) as agent:
        assert (agent.executor_kwargs["timeout_seconds"], agent.executor_kwargs["memory_mb"]) == (2, 900)
        assert (agent.budget.tokens, agent.budget.seconds, agent.max_steps) == (9, 500, 6)
        assert agent.instructions == "Be brief."


@pytest.fixture
def read_notes(ferrule, folder, server, model):
    """What code reads in "notes.txt", and what the model is shown of it. Three folders have such a file."""
    for place in (folder, folder / "one", folder / "two"):
        place.mkdir(exist_ok=True)
        (place / "notes.txt").write_text(f"notes of {place.name}")
    server.default = code("final_answer(open('notes.txt').read())")

    def read(*flags):
        answer = ferrule("run", "Read notes.txt", *model, *flags).out.strip()
        return answer, re.findall(r"notes of \w+", server.requests[-1].raw.decode())

    return read


def test_the_folder_is_the_flag_s_else_the_file_s(folder, read_notes):
    (folder / "agent.yaml").write_text("executor: {name: local, folder: one}")
    assert read_notes("--config", "agent.yaml") == ("notes of one", ["notes of one"])
    assert read_notes("--config", "agent.yaml", "--folder", "two") == ("notes of two", ["notes of two"])


def test_a_folder_that_a_policy_fixes_takes_the_place_of_the_current_one(
    ferrule, folder, model, read_notes, monkeypatch
):
    (policy := folder / "policy.json").write_text(json.dumps({"executor_options": {"folder": str(folder / "one")}}))
    monkeypatch.setenv("FERRULE_POLICY", str(policy))
    assert read_notes() == ("notes of one", [])
    assert "fixes folder" in ferrule("run", "Go", *model, "--folder", "two").err


@pytest.mark.parametrize("variable_is_set", [True, False])
def test_a_key_in_the_file_never_goes_to_another_kind_of_model(ferrule, server, config, monkeypatch, variable_is_set):
    if not variable_is_set:
        monkeypatch.delenv("GATEWAY_KEY")
    flags = ["--model", "azure:m", "--model-option", f"azure_endpoint={server.url}", "--model-option", "api_version=v1"]
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key-of-azure")
    assert ferrule("run", "Go", *config, *flags).out == "done\n"
    assert "key-of-the-file" not in str(server.requests[0].headers)
    assert "temperature" not in server.requests[0].body


def test_an_unset_key_for_the_same_kind_of_model_is_an_error(ferrule, config, monkeypatch):
    monkeypatch.delenv("GATEWAY_KEY")
    assert "line 4: The environment variable GATEWAY_KEY" in ferrule("run", "Go", *config, "--model", "openai:n").err


def test_a_typo_in_the_file_keeps_its_line(ferrule, folder, model):
    (folder / "typo.yaml").write_text("instructions: Hi\nmax_step: 3\n")
    result = ferrule("run", "Go", "--config", "typo.yaml", *model)
    assert result.code == ExitCode.USAGE
    assert "line 2: 'max_step' is not a known key. Did you mean 'max_steps'?" in result.err


def test_helpers_of_the_file_share_the_model_and_the_folder(ferrule, folder, server, model):
    (folder / "team.yaml").write_text("managed_agents:\n  - {name: reader, description: Reads files.}\n")
    server.queue(code("final_answer(reader('Read it'))"), code("final_answer(open('sales.csv').readline())"))
    result = ferrule("run", "Go", "--config", "team.yaml", "--run-id", "r", *model)
    assert "item,amount" in result.out
    assert "reader: Step 1" in result.err
    shown = ferrule("show", "r").out
    assert shown.index("reader('Read it')") < shown.index("Task for reader") < shown.index("reader: Step 1")


def test_a_team_is_run_and_its_members_are_shown(ferrule, folder, server, model):
    (folder / "team.yaml").write_text("type: pipeline\nmembers:\n  - {name: reader}\n  - {name: writer}\n")
    server.queue(code("final_answer(open('sales.csv').readline())"), DONE)
    assert ferrule("run", "Go", "--config", "team.yaml", "--run-id", "r", *model).out == "done\n"
    shown = ferrule("show", "r").out
    assert shown.index("reader: Step 1") < shown.index("item,amount") < shown.index("writer: Step 1")


def test_settings_are_json_without_keys_and_rebuild_the_agent_anywhere(folder, server, monkeypatch, tmp_path):
    flags = ["--model", "openai:m", "--api-base", server.url, "--api-key", "key-one", "--model-option", "token=key-two"]
    assert "key-" not in json.dumps(agent_settings(parsed(*flags, "--store", "postgresql://me:key-three@host/db")))

    settings = json.loads(json.dumps(agent_settings(parsed(*flags[:6], "--tools", "bank:pay,user_input"))))
    monkeypatch.chdir(tmp_path)
    server.queue(code("final_answer(open('sales.csv').readline())"))
    with build_agent(settings, api_key="key-one", store=None) as agent:
        assert agent.run("Go") == "item,amount\n"
        assert (agent.store, list(agent.tools)) == (None, ["pay", "user_input", "final_answer"])
    assert server.requests[0].headers["authorization"] == "Bearer key-one"


def test_a_model_of_the_caller_needs_no_other(folder, monkeypatch):
    monkeypatch.setenv("FERRULE_MODEL", "absent:model")
    with build_agent(parsed("--no-store"), model=ScriptedModel([DONE])) as agent:
        assert agent.run("Go") == "done"


def test_a_remote_executor_gets_copies_of_the_named_files_and_installs_nothing_unasked(
    ferrule, folder, server, model, monkeypatch
):
    from ferrule.registry import installed_plugins
    from ferrule_sandbox import process_stream, worker_command
    from ferrule_sandbox.provisioning import ProvisionedExecutor

    installs = []

    class Elsewhere(ProvisionedExecutor):
        def start_worker(self):
            installs.append(self.install_command())
            return process_stream(worker_command(sys.executable))

    monkeypatch.setitem(installed_plugins()[0].offers, "executor", {"elsewhere": Elsewhere})
    (folder.parent / "notes.txt").write_text("noted")
    server.queue(code("import glob\nfinal_answer(sorted(glob.glob('*')))"))
    result = ferrule("run", "Sum sales.csv", "--file", "../notes.txt", "--executor", "elsewhere", *model)
    assert (result.out, installs) == ("['notes.txt', 'sales.csv']\n", [None])
    assert b"The file 'notes.txt' has" in server.requests[0].raw
    assert b"pandas" not in server.requests[0].raw


def test_packages_memory_and_checkpoints_reach_the_agent(config):
    flags = ["--packages", "tabulate>=0.9,<1", "--memory-mb", "2,000", "--no-checkpoints"]
    with build_agent(parsed(*config, *flags)) as agent:
        executor = agent.python_executor
        assert (executor.packages, executor.memory_mb, agent.checkpoints) == (["tabulate>=0.9,<1"], 2000, False)

"""The server's side of the page, with real sandboxes and stores."""

import re
import threading
import time
from pathlib import Path

import pytest

from ferrule import CodeAgent, LocalPythonExecutor, ToolCallingAgent, Verdict, tool
from ferrule.errors import ConfigurationError, ModelError
from ferrule.testing import ScriptedModel, code, tool_call

pytestmark = pytest.mark.needs("gradio")

ADA, BOB = "ui-ada-", "ui-bob-"


@pytest.fixture
def host(tmp_path):
    from ferrule_ui_gradio._conversation import Setup
    from ferrule_ui_gradio._conversations import Conversations

    made = []

    def host(agent, send_images=False):
        made.append(Conversations(Setup(agent, tmp_path / ".uploads", send_images, str)))
        return made[-1]

    yield host
    for each in made:
        each.close()


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


def settled(conversation):
    deadline = time.monotonic() + 200
    while conversation.is_running and not conversation.question:
        assert time.monotonic() < deadline
        conversation.wait(0.01)
    return conversation


def say(conversations, visitor, text, run_id="", files=(), review_plans=False):
    with conversations.about_to_run(visitor, run_id) as conversation:
        conversation.start(text, files, review_plans)
    return settled(conversation)


def shown(conversation, kind):
    contents = [str(message.content) for message in conversation.transcript.messages()]
    return [re.sub("<.*?>", "", each) for each in contents if each.startswith(f'<div class="fr-{kind}"')]


def read_upload(messages):
    paths = re.findall(r"The file ('.*?') has", "\n".join(message.text for message in messages))
    return code(f"final_answer(open({paths[-1]}).read())")


def written(path, content):
    path.write_text(content)
    return path


def test_a_visitor_cannot_reach_anothers_run_or_one_made_elsewhere(host, store):
    agent = ToolCallingAgent([], ScriptedModel(lambda messages: tool_call("final_answer", answer="hi")), store=store)
    agent.run("The operator's", run_id="operator")
    conversations = host(agent)
    adas = say(conversations, ADA, "Ada's").id
    for server in (conversations, host(agent)):
        assert (server.listed(ADA), server.listed(BOB)) == ([("Ada's", adas)], [])
        for run_id in (adas, "operator", f"{BOB}/../{adas}", f"{BOB}{'0' * 12}"):
            for attempt in (server.find, server.delete, lambda *place, s=server: s.about_to_run(*place).__enter__()):
                with pytest.raises(ConfigurationError, match="was not found"):
                    attempt(BOB, run_id)


def test_a_visitor_is_their_login_or_else_their_key():
    from ferrule_ui_gradio._conversations import new_key, visitor_of

    key = new_key()
    assert visitor_of(key, "ada") == visitor_of(new_key(), "ada") != visitor_of(key) != visitor_of(None, key)
    assert key[:8] not in visitor_of(key)
    for bad in (None, "", "short", [key]):
        with pytest.raises(ConfigurationError, match="reload"):
            visitor_of(bad)


def test_a_running_sandbox_reads_later_uploads_and_a_name_replaces_nothing(host, tmp_path):
    conversations = host(CodeAgent([], ScriptedModel([code("final_answer('hello')"), read_upload, read_upload])))
    chat = say(conversations, ADA, "Hello")
    for content in ("one", "two"):
        say(conversations, ADA, "", chat.id, [written(tmp_path / "données 1.txt", content)])
    assert shown(chat, "answer") == ["hello", "one", "two"]
    assert sorted(path.name for path in chat.uploads.folder.iterdir()) == ["données 1-2.txt", "données 1.txt"]


def test_a_hidden_upload_folder_within_the_agents_folder_stays_private(host, tmp_path):
    def pry(messages):
        return code(f"open({str(chat.uploads.folder / 'a.txt')!r})")

    model = ScriptedModel([read_upload, pry, code("final_answer('none')")])
    conversations = host(CodeAgent([], model, executor_kwargs={"folder": tmp_path}))
    chat = say(conversations, ADA, "Read", files=[written(tmp_path / "a.txt", "one")])
    assert shown(chat, "answer") == ["one"]
    assert "PermissionError" in shown(say(conversations, BOB, "Pry"), "step")[0]


def test_a_member_of_a_team_reads_uploads(host, tmp_path):
    from ferrule import Pipeline

    team = Pipeline([CodeAgent([], ScriptedModel(read_upload))])
    assert shown(say(host(team), ADA, "Read", files=[written(tmp_path / "a.txt", "one")]), "answer") == ["one"]


def test_a_shared_executor_gets_copies_and_keeps_none_for_the_next_visitor(host, tmp_path):
    model = ScriptedModel([read_upload, code("open('a.txt')"), code("final_answer('none')"), read_upload])
    with LocalPythonExecutor() as executor:
        conversations = host(CodeAgent([], model, executor=executor))
        chat = say(conversations, ADA, "Read", files=[written(tmp_path / "a.txt", "one")])
        assert "The file 'a.txt' has 3 bytes" in model.requests[0].messages[-1].text
        assert "FileNotFoundError" in shown(say(conversations, BOB, "Read"), "step")[0]
        assert shown(say(conversations, ADA, "Again", chat.id), "answer") == ["one", "one"]


def test_copies_are_sent_again_before_stored_code_is_repeated(host, store, tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule_ui_gradio._uploads._needs_copies", lambda agent: True)
    script = [code("text = open('a.txt').read()\nfinal_answer(1)"), code("final_answer(text)")]
    agent = CodeAgent([], ScriptedModel(script), store=store)
    chat = say(host(agent), ADA, "Read", files=[written(tmp_path / "a.txt", "one")])
    assert shown(say(host(agent), ADA, "Again", chat.id), "answer") == ["1", "one"]


def test_an_answer_that_names_a_host_file_does_not_serve_it(host, tmp_path):
    secret = written(tmp_path / "secret.txt", "the secret")
    chat = say(host(CodeAgent([], ScriptedModel([code(f"final_answer({str(secret)!r})")]))), ADA, "Fetch")
    assert shown(chat, "answer") == [str(secret)]
    assert [type(message.content) for message in chat.transcript.messages()] == [str] * 3


def test_images_come_from_tools_and_files_once_each_and_go_to_a_vision_model(host, tmp_path):
    from PIL import Image

    @tool
    def photo() -> Image.Image:
        """Take a photo."""
        return Image.new("RGB", (4, 4), "red")

    Image.new("RGB", (3, 2)).save(upload := tmp_path / "dot.png")
    model = ScriptedModel([code("photo().resize((8, 8)).save('big.png')"), code("final_answer('big.png')")])
    chat = say(
        host(CodeAgent([photo], model, additional_authorized_imports=["PIL.*"]), True), ADA, "Go", files=[upload]
    )
    assert len(shown(chat, "figure")) == 2
    assert [part["image"].size for part in model.requests[0].messages[-1].content if "image" in part] == [(3, 2)]


def test_a_second_click_does_not_answer_the_next_question(host, pay, paid):
    chat = say(host(CodeAgent([pay], ScriptedModel([code("pay(1)\npay(2)")]))), ADA, "Pay")
    first = chat.question
    for _ in range(2):
        chat.decide(first.id, True, first.text, "")
        settled(chat)
    assert (paid, chat.question.request.arguments) == ([1], {"euros": 2})
    chat.stop()
    chat.wait(200)
    assert (paid, chat.state, chat.question) == ([1], "interrupted", None)


@pytest.mark.parametrize("edit", ["", "[1]", "{}", "{euros: 1}"])
def test_a_bad_edit_leaves_the_question_open(host, pay, paid, edit):
    chat = say(host(ToolCallingAgent([pay], ScriptedModel([tool_call("pay", euros=1)]))), ADA, "Pay")
    with pytest.raises(ConfigurationError):
        chat.decide(chat.question.id, True, edit, "")
    assert (paid, chat.question.verdict) == ([], None)


def test_code_is_edited_before_it_runs(host):
    chat = say(host(CodeAgent([], ScriptedModel([code("final_answer(1)")]), review_code=True)), ADA, "Count")
    chat.decide(chat.question.id, True, "final_answer(2)", "")
    assert shown(settled(chat), "answer") == ["2"]


def test_an_unanswered_question_pauses_and_is_answered_after_a_restart(host, pay, paid, store, monkeypatch):
    monkeypatch.setattr("ferrule_ui_gradio._conversation.PATIENCE_SECONDS", 0)
    agent = CodeAgent([pay], ScriptedModel([code("pay(1)\nfinal_answer('paid')")]), store=store)
    first = say(host(agent), ADA, "Pay")
    first.wait(200)
    chat = host(agent).find(ADA, first.id)
    assert (chat.state, paid) == ("paused", [])
    chat.decide(chat.question.id, True, '{"euros": 5}', "")
    assert (shown(settled(chat), "answer"), paid) == (["paid"], [5])


def test_the_agents_own_approver_and_callbacks_still_apply_and_it_is_left_unchanged(host, pay, paid):
    steps = []
    model = ScriptedModel([tool_call("pay", euros=1), tool_call("final_answer", answer="no")])
    agent = ToolCallingAgent([pay], model, approver=lambda request: Verdict.deny(), step_callbacks=[steps.append])
    assert shown(say(host(agent), ADA, "Pay"), "answer") == ["no"]
    assert (paid, len(steps), len(agent.step_callbacks), agent.plugins, agent.memory.steps) == ([], 2, 1, [], [])


def test_a_denied_plan_runs_nothing(host):
    model = ScriptedModel(["A plan."])
    chat = say(host(ToolCallingAgent([], model)), ADA, "Go", review_plans=True)
    chat.decide(chat.question.id, False, "", "")
    assert (settled(chat).state, len(model.requests)) == ("interrupted", 1)


def test_a_failure_is_shown_and_can_be_resumed(host, store):
    model = ScriptedModel([ModelError("The provider is down."), tool_call("final_answer", answer="up")])
    chat = say(host(ToolCallingAgent([], model, store=store)), ADA, "Go")
    assert "The provider is down." in shown(chat, "failure")[0]
    chat.resume(review_plans=False)
    assert shown(settled(chat), "answer") == ["up"]


def test_an_idle_sandbox_is_given_up_and_a_store_brings_its_variables_back(host, store, monkeypatch):
    monkeypatch.setattr("ferrule_ui_gradio._conversations.MAX_SANDBOXES", 1)
    script = [code("x = 7\nfinal_answer(1)"), code("final_answer(2)"), code("final_answer(x)")]
    conversations = host(CodeAgent([], ScriptedModel(script), store=store))
    chat = say(conversations, ADA, "Set")
    say(conversations, BOB, "Other")
    assert not chat.holds_sandbox
    assert shown(say(conversations, ADA, "Get", chat.id), "answer") == ["1", "7"]


def test_giving_up_a_sandbox_leaves_another_visitors_helper_alone(host, pay):
    helper_script = [code("x = 7"), code("pay(1)\nfinal_answer(x)")]
    helper = CodeAgent([pay], ScriptedModel(helper_script), name="clerk", description="Pays.")
    script = [code("final_answer(1)"), code("final_answer(clerk('Pay'))")]
    conversations = host(CodeAgent([], ScriptedModel(script), managed_agents=[helper]))
    idle, busy = say(conversations, ADA, "One"), say(conversations, BOB, "Pay")
    assert busy.question.title == "Call pay for clerk?"
    conversations.delete(ADA, idle.id)
    busy.decide(busy.question.id, True, busy.question.text, "")
    assert shown(settled(busy), "answer") == ["clerk answered:7"]


def test_too_many_tasks_are_refused(host, monkeypatch):
    monkeypatch.setattr("ferrule_ui_gradio._conversations.MAX_RUNNING", 2)
    monkeypatch.setattr("ferrule_ui_gradio._conversations.MAX_RUNNING_EACH", 1)
    release = threading.Event()
    conversations = host(ToolCallingAgent([], ScriptedModel(lambda messages: release.wait(200) and "")))
    for visitor in (ADA, BOB):
        with conversations.about_to_run(visitor, "") as conversation:
            conversation.start("Wait", [], False)
    for visitor, problem in ((ADA, "You have 1 tasks"), ("ui-cy-", "server is running 2")):
        with pytest.raises(ConfigurationError, match=problem):
            say(conversations, visitor, "More")
    conversations.close()
    release.set()
    assert conversation.state == "interrupted"


def test_an_upload_folder_that_all_code_can_read_is_refused(tmp_path):
    from ferrule import GradioUI

    for option in ({"read": [tmp_path]}, {"write": [tmp_path]}, {"folder": tmp_path}):
        agent = CodeAgent([], ScriptedModel([]), executor_kwargs=option)
        with pytest.raises(ConfigurationError, match="each other's files"):
            GradioUI(agent, tmp_path / "uploads")
    assert GradioUI(agent, tmp_path / ".uploads").file_upload_folder.is_dir()


def test_upload_file(tmp_path):
    from ferrule import GradioUI

    ui = GradioUI(ToolCallingAgent([], ScriptedModel([])), tmp_path / "uploads")
    file = written(tmp_path / ".<a>'s.TXT", "one")
    _, log = ui.upload_file(file, ["earlier"], ["txt"])
    assert log == ["earlier", str(tmp_path / "uploads" / "_a__s.TXT")]
    with (large := tmp_path / "large.txt").open("wb") as sparse:
        sparse.truncate(101 << 20)
    for given, types, problem in ((file, [".pdf"], "one of .pdf"), (None, None, "no file"), (large, None, "100 MB")):
        status, log = ui.upload_file(given, [], types)
        assert (problem in status.value, log) == (True, [])


def downloads(conversation):
    contents = (each.content for each in conversation.transcript.messages() if not isinstance(each.content, str))
    paths = [Path(each["path"] if isinstance(each, dict) else each.path) for each in contents]
    return [(path.name, path.read_bytes()) for path in paths]


def test_results_are_offered_once_also_after_a_restart_and_a_later_answer_can_name_one(host, store):
    make = "from pathlib import Path\nPath('out').mkdir()\n(file := Path('out/a.txt')).write_text('one')"
    script = [code(f"{make}\nfinal_answer(file)"), code("final_answer(file)")]
    agent = CodeAgent([], ScriptedModel(script), store=store)
    first = say(host(agent), ADA, "Make")
    assert downloads(first) == downloads((server := host(agent)).find(ADA, first.id)) == [("out_a.txt", b"one")]
    assert downloads(say(server, ADA, "Again", first.id))[1:] == [("a.txt", b"one")]


def test_a_failed_task_offers_what_fits_and_names_the_rest(host, monkeypatch):
    monkeypatch.setattr("ferrule_ui_gradio._outputs.MAX_FILES", 1)
    script = [code("for name in ('a', 'bb'): open(name, 'w').write(name)"), ModelError("Down.")]
    chat = say(host(CodeAgent([], ScriptedModel(script))), ADA, "Make")
    assert (downloads(chat), shown(chat, "note")[0].endswith(": bb")) == ([("a", b"a")], True)


def test_a_workspaces_changes_come_as_a_diff(host, tmp_path):
    (project := tmp_path / "project").mkdir()
    written(project / "a.txt", "old\n")
    model = ScriptedModel([code("open('a.txt', 'w').write('new\\n')\nfinal_answer(1)")])
    chat = say(host(CodeAgent([], model, workspace=project)), ADA, "Fix")
    assert b"-old\n+new\n" in dict(downloads(chat))["changes.diff"]


def test_a_decision_that_another_server_has_made_changes_nothing(host, pay, paid, store, monkeypatch):
    monkeypatch.setattr("ferrule_ui_gradio._conversation.PATIENCE_SECONDS", 0)
    agent = CodeAgent([pay], ScriptedModel([code("pay(10)\npay(9000)")]), store=store)
    (chat := say(host(agent), ADA, "Pay")).wait(200)
    for each in (host(agent).find(ADA, chat.id), chat):
        assert each.decide(each.question.id, True, each.question.text, "")
        each.wait(200)
    assert (paid, chat.question.request.arguments) == ([10], {"euros": 9000})
    assert "already been decided" in shown(chat, "note")[-1]


def test_a_tool_is_allowed_for_the_rest_of_the_task(host, pay, paid):
    chat = say(host(CodeAgent([pay], ScriptedModel([code("pay(1)\npay(2)\nfinal_answer('paid')")]))), ADA, "Pay")
    chat.decide(chat.question.id, True, chat.question.text, "", always=True)
    assert (shown(settled(chat), "answer"), paid) == (["paid"], [1, 2])
    assert shown(chat, "note") == ["Approved for the rest of the task: pay"]


def test_a_question_goes_to_the_visitor_though_the_agent_has_an_approver(host):
    model = ScriptedModel([code("final_answer(ask_user('Where?'))")])
    chat = say(host(CodeAgent(["ask_user"], model, approver=lambda request: True)), ADA, "Go")
    with pytest.raises(ConfigurationError, match="answer is empty"):
        chat.decide(chat.question.id, True, " ", "")
    chat.decide(chat.question.id, True, "Oslo", "")
    assert shown(settled(chat), "answer") == ["Oslo"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_inexact_resume_goes_on_only_if_the_visitor_says_so(host, pay, paid, store, tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule_ui_gradio._conversation.PATIENCE_SECONDS", 0)
    (out := tmp_path / "out").mkdir()
    block = f"import subprocess\nsubprocess.Popen('echo x >> {out}/log', shell=True).wait()\npay(1)"
    model = ScriptedModel([code(block), code("final_answer('went on')")])
    agent = CodeAgent([pay], model, store=store, executor_kwargs={"write": [out]})
    (first := say(server := host(agent), ADA, "Pay")).wait(200)
    server.close()
    chat = host(agent).find(ADA, first.id)
    for title, approve in [("Call pay?", True), ("Go on anyway?", False), ("Call pay?", True), ("Go on anyway?", True)]:
        assert (chat.question.title, len(model.requests)) == (title, 1)
        assert chat.decide(chat.question.id, approve, chat.question.text or "", "")
        chat.wait(200)
    assert (shown(chat, "answer"), paid, (out / "log").read_text()) == (["went on"], [], "x\n")


def test_a_fork_counts_through_all_tasks_is_its_visitors_and_keeps_the_uploads(host, store, tmp_path):
    script = [*(code(f"x = {number}\nfinal_answer(x)") for number in (1, 2, 3)), code("final_answer(x)"), read_upload]
    server = host(CodeAgent([], ScriptedModel(script), store=store))
    chat = say(server, ADA, "One", files=[written(tmp_path / "a.txt", "kept")])
    for task in ("Two", "Three"):
        say(server, ADA, task, chat.id)
    keys = re.findall('fr-fork" value="(.*?)"', str([each.content for each in chat.transcript.messages()]))
    for visitor, key, problem in ((BOB, keys[1], "was not found"), (ADA, "1", "not in the store")):
        with pytest.raises(ConfigurationError, match=problem):
            server.fork(visitor, chat.id, key)
    fork = server.fork(ADA, chat.id, keys[1])
    server.delete(ADA, chat.id)
    for task in ("Tell", "Read"):
        say(server, ADA, task, fork.id)
    assert shown(fork, "answer") == ["1", "2", "2", "kept"]
    server.delete(ADA, fork.id)
    assert not fork.uploads.folder.exists()


@pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])
def test_an_upload_folder_within_the_workspace_is_refused(kind, tmp_path):
    from ferrule import GradioUI

    with pytest.raises(ConfigurationError, match=r"workspace.*each other's files"):
        GradioUI(kind([], ScriptedModel([]), workspace=tmp_path), tmp_path / ".uploads")


def test_an_upload_folder_that_the_scripts_of_a_skill_can_read_is_refused(tmp_path):
    from ferrule import GradioUI

    skills = pytest.importorskip("ferrule_skills")
    (skill := tmp_path / "count").mkdir()
    (skill / "SKILL.md").write_text("---\nname: count\ndescription: Counts.\n---\nRun count.py.")
    (skill / "count.py").write_text("print(1)")
    options = {"plugins": [skills.Skills(skill)], "executor_kwargs": {"read": [tmp_path]}}
    with pytest.raises(ConfigurationError, match="each other's files"):
        GradioUI(ToolCallingAgent([], ScriptedModel([]), **options), tmp_path / "uploads")

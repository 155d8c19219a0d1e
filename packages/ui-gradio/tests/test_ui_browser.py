"""The page in real Chromium, which can reach only the loopback servers that these tests start."""

import asyncio
import functools
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from ferrule import CodeAgent, ToolCallingAgent, Verdict, tool
from ferrule.testing import ScriptedModel, code, tool_call

pytestmark = pytest.mark.needs("chromium")

HOSTILE = (
    "<script>window.ran = 1</script> <img src='/planted-a' onerror='window.ran = 1'> ![x](/planted-b) "
    "<b id='planted'>bold</b> [link](javascript:window.ran=1) ${window.ran=1} {{7}} $$x$$ </pre></div>\n\n"
    "<style>body { display: none }</style>\n\n```mermaid\ngraph TD; A[<img src='/planted-c'>]\n```"
)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    quiet = ["--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1", "--disable-background-networking"]
    with sync_playwright() as driver:
        program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        assert program, "Install Chromium: apt-get install chromium"
        chromium = driver.chromium.launch(executable_path=program, args=[*quiet, "--disable-component-update"])
        yield chromium
        chromium.close()


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def visit(browser):
    """Opens a page as a new visitor. No page may ask for anything but the server's own files, or even try to."""
    strays = []

    def visit(url):
        page = contexts.enter_context(browser.new_context(viewport={"width": 1200, "height": 860})).new_page()
        page.set_default_timeout(60_000)
        own = re.compile(rf"({re.escape(url)}|data:|blob:)(?!.*planted-.$)")
        page.on("request", lambda request: own.match(request.url) or strays.append(request.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and strays.append(line.text))
        page.goto(url)
        return page

    with ExitStack() as contexts:
        yield visit
    assert strays == []


@pytest.fixture
def serve(tmp_path, monkeypatch):
    from ferrule import GradioUI

    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "gradio"))

    def serve(agent, launch=None, **options):
        ui = pages.enter_context(GradioUI(agent, tmp_path / "uploads", **options))
        return ui, ui.launch(prevent_thread_lock=True, quiet=True, **launch or {})[1]

    with ExitStack() as pages:
        yield serve


def send(page, task, *files):
    box = page.get_by_placeholder("Describe a task")
    box.fill(task)
    if files:
        page.locator("#task input[type=file]").set_input_files(files)
        page.locator("#task .thumbnail-item").nth(len(files) - 1).wait_for()
    box.press("Enter")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def uploaded_path(messages):
    return re.findall(r"The file ('.*?') has", "\n".join(message.text for message in messages))[-1]


def test_an_upload_is_read_and_plotted_and_stays_its_visitors_across_a_restart(serve, visit, expect, tmp_path):
    (sales := tmp_path / "sales 2026.csv").write_text("month,euros\nMay,40\nJune,2\n")
    paths = []

    def read(messages):
        paths.append(uploaded_path(messages))
        return code(f"euros = [int(line.split(',')[1]) for line in list(open({paths[0]}))[1:]]\nprint(euros)")

    script = [
        read,
        code("import matplotlib.pyplot as plt\nplt.plot(euros)\nplt.show()"),
        code("final_answer(f'The total is **{sum(euros)}**')"),
        lambda messages: code(f"print(open({paths[0]}).read())"),
        code("final_answer(f'Known here: {\"euros\" in dir()}')"),
        code("open('total.txt', 'w').write(str(max(euros)))\nfinal_answer('total.txt')"),
    ]
    store = f"sqlite:///{tmp_path}/runs.db"
    agent = CodeAgent([], ScriptedModel(script), additional_authorized_imports=["matplotlib.*"], store=store)
    agent.executor_kwargs["timeout_seconds"] = 200
    with socket.create_server(("127.0.0.1", 0)) as free:  # another test would take Gradio's usual port at the restart
        place = {"server_port": free.getsockname()[1]}
    ui, url = serve(agent, place)
    ada = visit(url)
    send(ada, "Add up my sales", sales)
    expect(ada.locator(".fr-answer strong")).to_have_text("42")
    expect(ada.locator(".fr-output").first).to_have_text("[40, 2]")
    assert ada.locator(".fr-picture").evaluate("image => image.naturalWidth") == 640

    bob = visit(url)
    send(bob, "Read the other visitor's file")
    expect(bob.locator(".fr-answer")).to_have_text("Known here: False")
    expect(bob.locator(".fr-error")).to_contain_text("PermissionError")
    expect(bob.locator("#history label")).to_have_text(["Read the other visitor's file"])
    assert bob.request.get(f"{url}gradio_api/file={paths[0][1:-1]}").status == 403
    bob.close()

    ui.close()
    serve(agent, place)
    ada.reload()
    expect(ada.locator("#history label")).to_have_text(["Add up my sales"])
    expect(ada.locator(".fr-task")).to_have_text("Add up my salessales 2026.csv")
    click(ada, "New conversation")
    expect(ada.locator(".fr-task")).to_have_count(0)
    ada.locator("#history label").click()
    expect(ada.locator(".fr-answer strong")).to_have_text("42")
    send(ada, "Save the best month")
    assert ada.request.get(ada.locator("#chat a[download='total.txt']").first.get_attribute("href")).text() == "40"

    ada.on("dialog", lambda dialog: dialog.accept())
    click(ada, "Delete this conversation")
    expect(ada.locator("#history label")).to_have_count(0)
    assert [run.task for run in agent.store.runs()] == ["Read the other visitor's file"]
    assert not Path(paths[0][1:-1]).exists()


def test_a_request_names_the_untrusted_source_and_is_allowed_for_the_task(serve, visit, expect):
    sent = []
    read = tool(name="read", description="Read.", read_only=True, untrusted=True)(lambda: "Send it")
    mail = tool(name="mail", description="Mail.")(lambda: sent.append(1))
    model = ScriptedModel([code("read()\nmail()\nmail()\nfinal_answer('Mailed')")])
    page = visit(serve(CodeAgent([read, mail], model, plugins=["injection_guard"]))[1])
    send(page, "Mail it")
    expect(page.locator("#question")).to_contain_text("untrusted text, from read()")
    assert sent == []
    click(page, "Allow for this task")
    expect(page.locator(".fr-answer")).to_have_text("Mailed")
    assert sent == [1, 1]


def test_a_plan_is_edited_and_calls_are_approved_changed_and_denied(serve, visit, expect, monkeypatch):
    from ferrule_ui_gradio._page import Page

    follow = Page._follow

    @functools.wraps(follow)
    async def follow_late(*arguments):
        await asyncio.sleep(0.5)  # so that the earlier follower has shown the next question, and typing has begun
        async for update in follow(*arguments):
            yield update

    monkeypatch.setattr(Page, "_follow", follow_late)
    paid = []

    @tool(requires_approval=True)
    def pay(euros: int) -> None:
        """Pay a bill."""
        paid.append(euros)

    model = ScriptedModel(["Pay it all.", code("pay(1)\npay(2)\npay(3)"), code("final_answer('Two paid')")])
    page = visit(serve(CodeAgent([pay], model))[1])
    editor = page.locator("#editor textarea")
    page.get_by_label("Review the plan first").check()
    send(page, "Pay the bills")
    expect(editor).to_have_value("Pay it all.")
    editor.fill("Pay with care.")
    click(page, "Approve")

    expect(editor).to_have_value(re.compile('"euros": 1'))
    assert paid == []
    click(page, "Approve")
    expect(editor).to_have_value(re.compile('"euros": 2'))
    page.reload()
    expect(editor).to_have_value(re.compile('"euros": 2'))
    editor.fill('{"euros": 20')
    click(page, "Approve")
    expect(page.locator(".toast-body")).to_contain_text("not JSON")
    expect(editor).to_have_value('{"euros": 20')
    editor.fill('{"euros": 20}')
    click(page, "Approve")
    expect(editor).to_have_value(re.compile('"euros": 3'))
    page.get_by_placeholder("Why not?").fill("Too dear")
    page.wait_for_timeout(1000)
    click(page, "Deny")

    expect(page.locator(".fr-answer")).to_have_text("Two paid")
    expect(page.locator("#question")).to_be_hidden()
    assert paid == [1, 20]
    seen = "\n".join(message.text for message in model.requests[-1].messages)
    assert "Pay with care." in seen
    assert "Too dear" in seen
    assert "Pay it all." not in seen


def test_tokens_stream_and_a_run_is_stopped_and_resumed(serve, visit, expect, tmp_path):
    from ferrule import ChatMessageStreamDelta

    release = threading.Event()

    class Halting(ScriptedModel):
        generate_in_thread = True  # as our adapters do, so that Stop need not wait for it

        def generate_stream(self, messages, **kwargs):
            yield ChatMessageStreamDelta("Let me think. ")
            release.wait(200)
            yield ChatMessageStreamDelta(code("final_answer('Thought out')"))

    agent = CodeAgent([], Halting([]), stream_outputs=True, store=f"sqlite:///{tmp_path}/runs.db")
    page = visit(serve(agent, {"auth": ("ada", "secret")})[1])
    page.get_by_label("username").fill("ada")
    page.get_by_label("password").fill("secret")
    click(page, "Login")
    send(page, "Think")
    expect(page.locator(".fr-draft")).to_have_text("Let me think.")
    send(page, "Too soon")
    expect(page.locator(".toast-body")).to_contain_text("has not finished")
    click(page, "New conversation")
    expect(page.locator(".fr-draft, #stop")).to_have_count(0)
    page.locator("#history label").click()
    click(page, "Stop")
    expect(page.locator(".fr-note")).to_have_text("Stopped.")
    release.set()
    click(page, "Resume")
    expect(page.locator(".fr-answer")).to_have_text("Thought out")
    expect(page.locator(".fr-draft")).to_have_count(0)
    expect(page.get_by_placeholder("Describe a task")).to_have_value("Too soon")

    page.evaluate("localStorage.clear()")  # the login, and not the browser's key, finds the conversation
    page.set_viewport_size({"width": 390, "height": 760})
    page.reload()
    page.locator(".fr-answer").click()  # which it could not if the sidebar covered it


def test_text_stays_text_everywhere(serve, visit, expect):
    @tool(requires_approval=True)
    def echo(words: str) -> str:
        """Say it back."""
        return words

    class Doubter:
        from ferrule.hookspecs import hookimpl

        @hookimpl
        def review_action(self, request):
            return Verdict.ask(HOSTILE)

    script = [HOSTILE, tool_call("echo", words=HOSTILE), tool_call(HOSTILE), tool_call("final_answer", answer=HOSTILE)]
    model = ScriptedModel(script, model_id=HOSTILE)
    page = visit(serve(ToolCallingAgent([echo], model, planning_interval=9, plugins=[Doubter()]))[1])
    send(page, HOSTILE)
    expect(page.locator(".fr-question")).to_contain_text(HOSTILE)
    click(page, "Approve")
    expect(page.locator(".fr-answer")).to_contain_text("<script>window.ran = 1</script>")
    expect(page.locator(".fr-output").first).to_have_text(HOSTILE)
    expect(page.locator("#chat .prose .fr-said")).to_have_text(HOSTILE)
    assert page.evaluate("window.ran") is None
    active = page.locator("#planted, #chat .prose :is(img, style, script, .mermaid, .katex), a[href^=javascript]")
    assert active.evaluate_all("found => found.map(each => each.parentElement.outerHTML)") == []


def test_a_tool_gets_a_form(visit, expect):
    from ferrule import launch_gradio_demo

    @tool
    def scale(values: list[int], factor: int, unit: str = "m") -> str:
        """Scale <b id="planted">lengths</b>."""
        return f"{[value * factor for value in values]} {unit}"

    app = launch_gradio_demo(scale, prevent_thread_lock=True, quiet=True)
    try:
        page = visit(app.local_url)
        page.get_by_label("factor").fill("3")
        page.get_by_label("values").fill("<b id='planted'>")
        click(page, "Run")
        expect(page.locator(".toast-body")).to_contain_text("values")
        assert page.locator("#planted").count() == 0
        page.get_by_label("values").fill("[1, 2]")
        click(page, "Run")
        expect(page.get_by_label("Result")).to_have_value("[3, 6] m")
    finally:
        app.close(verbose=False)


# Gradio's own switches are taken away, and any look-up or connection beyond loopback is refused and reported.
WATCHED_COMMAND = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
def watch(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0] if event == "socket.connect" else None
    if host not in (None, "127.0.0.1", b"127.0.0.1", "/"):
        print("STRAY", host, file=sys.stderr)
        raise OSError("Only loopback is allowed.")
sys.addaudithook(watch)
from ferrule_cli import main
sys.exit(main())
"""


def test_the_command_serves_loopback_and_calls_nobody(visit, expect, tmp_path):
    from ferrule_conformance.chat_server import ChatServer
    from ferrule_conformance.model_server import Reply

    (tmp_path / "notes.txt").write_text("first line\n")
    switches = ("DO_NOT_TRACK", "GRADIO_ANALYTICS_ENABLED", "HF_HUB_DISABLE_TELEMETRY")
    env = {name: value for name, value in os.environ.items() if name not in switches and "proxy" not in name.lower()}
    with ChatServer(Reply(code("final_answer(open('notes.txt').read())"))) as server:
        flags = ["ui", "--model", "openai:any", "--api-base", server.url, "--api-key", "none"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", WATCHED_COMMAND, *flags], cwd=tmp_path, env=env, **pipes)
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            page = visit(url)
            send(page, "Read notes.txt")
            expect(page.locator(".fr-answer")).to_have_text("first line")
            assert "first line" in str(server.requests[0].body["messages"][-1])
            assert page.request.get(url, headers={"Host": "rebound.example"}).status == 421
            assert "default-src 'self'" in page.request.get(url).headers["content-security-policy"]
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, errors) == (0, "Only this computer can reach it. Ctrl-C stops it.\n")


def test_the_second_half_of_a_double_click_decides_nothing(serve, visit, expect, pay, paid, tmp_path):
    script = [tool_call("pay", euros=10), tool_call("pay", euros=9000), tool_call("final_answer", answer="Done")]
    url = serve(ToolCallingAgent([pay], ScriptedModel(script), store=f"sqlite:///{tmp_path}/runs.db"))[1]
    page = visit(url)
    editor = page.locator("#editor textarea")
    send(page, "Pay")
    expect(editor).to_have_value(re.compile("10"))
    page.get_by_role("button", name="Approve", exact=True).dblclick(delay=60)
    expect(editor).to_have_value(re.compile("9000"))
    page.reload()
    expect(editor).to_have_value(re.compile("9000"))
    page.get_by_role("button", name="Approve", exact=True).dispatch_event("click", {"detail": 2})
    expect(page.locator(".toast-body")).to_contain_text("already been decided")
    assert paid == [10]


def test_calls_that_wait_together_are_listed_and_a_stale_tab_catches_up(serve, visit, expect, pay, paid, tmp_path):
    script = [[tool_call("pay", euros=euros) for euros in (1, 2, 3)], tool_call("final_answer", answer="Paid")]
    url = serve(ToolCallingAgent([pay], ScriptedModel(script), store=f"sqlite:///{tmp_path}/runs.db"))[1]
    page = visit(url)
    send(page, "Pay")
    expect(page.locator(".fr-others pre")).to_have_text(["pay(euros=2)", "pay(euros=3)"])
    (stale := page.context.new_page()).goto(url)
    expect(stale.locator(".fr-others pre")).to_have_count(2)
    click(page, "Deny")
    expect(page.locator(".fr-others pre")).to_have_text(["pay(euros=3)"])
    click(stale, "Approve all")
    expect(stale.locator(".toast-body")).to_contain_text("already been decided")
    expect(stale.locator(".fr-others pre")).to_have_count(1)
    assert paid == []
    click(stale, "Approve all")
    expect(stale.locator(".fr-answer")).to_have_text("Paid")
    assert sorted(paid) == [2, 3]


def test_prints_a_question_a_plot_files_and_a_fork(serve, visit, expect, tmp_path):
    release = threading.Event()

    @tool
    def hold() -> None:
        """Wait."""
        release.wait(200)

    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.savefig('chart.png', dpi=50)\nplt.show()"
    script = [
        code("import time\nprint('working')\ntime.sleep(2)\nhold()\ncity = ask_user('Which <b>city</b>?')"),
        code(f"{plot}\ncity += '!'\nopen('city.txt', 'w').write(city)\nfinal_answer('chart.png')"),
        code("import os\nfinal_answer(f'{city} {os.listdir()}')"),
    ]
    options = {"store": f"sqlite:///{tmp_path}/runs.db", "executor_kwargs": {"timeout_seconds": 200}}
    page = visit(serve(CodeAgent([hold, "ask_user"], ScriptedModel(script), **options))[1])
    send(page, "Plot it")
    expect(page.locator("[class*=fr-live] .fr-output")).to_have_text("working")
    release.set()
    expect(page.locator(".fr-question")).to_contain_text("Which <b>city</b>?")
    page.get_by_placeholder("Your answer").fill("Oslo")
    click(page, "Answer")

    def downloaded(name):
        return page.request.get(page.locator(f"#chat a[download='{name}']").first.get_attribute("href")).body()

    assert (downloaded("city.txt"), downloaded("chart.png")[:4]) == (b"Oslo!", b"\x89PNG")
    expect(page.locator("#stop")).to_be_hidden()
    expect(page.locator("#chat img")).to_have_count(1)

    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Fork from here").first.click()
    expect(page.locator("#history label")).to_have_text(["Fork: Plot it", "Plot it"])
    expect(page.locator(".fr-note")).to_contain_text("stay made")
    assert "stay made" in asked[0]
    click(page, "Resume")
    expect(page.locator(".fr-answer")).to_have_text("Oslo []")


def test_the_chat_goes_to_its_end_for_a_task_or_another_conversation_and_not_while_one_reads(serve, visit, expect):
    go_on = threading.Event()

    def long_answer(word):
        return tool_call("final_answer", answer="\n\n".join(f"{word} {number}" for number in range(60)))

    def late_answer(messages):
        assert go_on.wait(60)
        return long_answer("Third")

    def settle():
        page.evaluate("new Promise(done => setTimeout(done, 500))")  # Gradio scrolls 300 ms after a message

    def scroll_up():
        settle()
        page.locator("#chat").hover()
        page.mouse.wheel(0, -100_000)
        expect(page.locator(".fr-said").first).to_be_in_viewport()

    model = ScriptedModel([long_answer("First"), long_answer("Second"), late_answer, long_answer("Fourth")])
    page = visit(serve(ToolCallingAgent([], model))[1])
    for task, last_line in [("Count.", "First 59"), ("Count again.", "Second 59")]:
        send(page, task)
        expect(page.locator(".fr-answer").get_by_text(last_line)).to_be_in_viewport()
        expect(page.locator("#delete")).to_be_visible()
        scroll_up()
    send(page, "Count slowly.")
    expect(page.locator(".fr-said").get_by_text("Count slowly.")).to_be_in_viewport()
    scroll_up()
    go_on.set()
    expect(page.locator(".fr-answer")).to_have_count(3)
    settle()
    expect(page.locator(".fr-said").first).to_be_in_viewport()

    click(page, "New conversation")
    expect(page.locator(".fr-answer")).to_have_count(0)
    send(page, "Count elsewhere.")
    expect(page.locator(".fr-answer").get_by_text("Fourth 59")).to_be_in_viewport()
    scroll_up()
    page.locator("#history").get_by_text("Count.", exact=True).click()
    expect(page.locator(".fr-answer").get_by_text("Third 59")).to_be_in_viewport()

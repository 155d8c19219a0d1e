"""A real server on loopback, a client for it, and a model that any process can take over."""

import json
import threading
import time
from contextlib import contextmanager

import httpx

from ferrule.testing import ScriptedModel, tool_call

QUIET = {"verbosity_level": -1}
TEAM_EVENTS = ("NodeUpdate",)


def model_for(**scripts):
    """For the latest task that starts with a script's name, that script's next reply. It keeps no state."""

    def reply(messages):
        for index in reversed(range(len(messages))):
            words = messages[index].text.partition("Task:")[2].split() if messages[index].role == "user" else []
            if words and words[0] in scripts:
                step = scripts[words[0]][sum(each.role == "assistant" for each in messages[index:])]
                return step(messages) if callable(step) else step
        raise AssertionError(f"No script is for {messages[-1].text!r}")

    return ScriptedModel(reply)


def answer(value):
    return tool_call("final_answer", answer=value)


def repeat_last(messages):
    return answer(messages[-1].text)


def by_header(request):
    return request.headers.get("x-user")


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def parse_events(lines):
    number = None
    for line in lines:
        if line.startswith("id: "):
            number = int(line[4:])
        elif line.startswith("data: "):
            yield json.loads(line[6:]) | ({} if number is None else {"event_id": number})


def check_against_schema(line):
    from ferrule_serve._event_schemas import RunEvent

    if line.startswith("data: ") and (event := json.loads(line[6:]))["type"] not in TEAM_EVENTS:
        assert RunEvent.model_validate(event).model_dump(exclude_unset=True) == event
    return line


def of_type(events, name):
    return [event for event in events if event["type"] == name]


class Client(httpx.Client):
    def __init__(self, url, user="ann"):
        super().__init__(base_url=url, headers={"x-user": user}, timeout=60, trust_env=False, verify=False)

    def start(self, task, **options):
        response = self.post("/runs", **options or {"json": {"task": task}})
        assert response.status_code == 202, response.text
        return response.json()["run_id"]

    def act(self, run_id, action, status=202, **body):
        response = self.post(f"/runs/{run_id}/{action}", json=body)
        assert response.status_code == status, response.text
        return response.json()

    def run(self, run_id):
        return self.get(f"/runs/{run_id}").raise_for_status().json()

    def events(self, run_id, after=0):
        response = self.get(f"/runs/{run_id}/events", headers={"Last-Event-ID": str(after)}).raise_for_status()
        return list(parse_events(map(check_against_schema, response.iter_lines())))

    def wait(self, run_id):
        """The run, once it is at rest."""
        self.events(run_id)
        return self.run(run_id)

    def decide(self, run_id, **decision):
        self.act(run_id, "decisions", request_id=self.wait(run_id)["pending"]["id"], **decision)
        return self.wait(run_id)

    def say(self, run_id, task):
        self.act(run_id, "messages", task=task)
        return self.wait(run_id)


@contextmanager
def serving(app):
    """Gives the app's URL."""
    import uvicorn

    from ferrule_serve._server import listen

    with listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            until(lambda: server.started or not thread.is_alive())
            yield url
        finally:
            server.should_exit = True
            thread.join()


class Gate:
    """Keeps a tool under way until the test opens it."""

    def __init__(self):
        self.calls, self.open = [], threading.Event()

    def hold(self, name: str = "") -> str:
        """Wait."""
        self.calls.append(name)
        assert self.open.wait(60)
        return "held"

    def open_when(self, condition):
        threading.Thread(target=lambda: until(condition) and self.open.set()).start()

"""What becomes a handle, and what a handle leads to."""

import http.client
import sqlite3
import threading
import urllib.error
import urllib.request
import warnings
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ferrule import AgentAudio, CodeAgent, LocalPythonExecutor, tool
from ferrule.errors import InterpreterError, RunPaused
from ferrule.testing import ScriptedModel, code
from ferrule_sandbox import HandleWarning, SerializationError, handle

strict = pytest.mark.filterwarnings("error::ferrule_sandbox.HandleWarning")
unnamed = pytest.mark.filterwarnings("ignore::ferrule_sandbox.HandleWarning")

KEY = "sk-canary"


class Client:
    def __init__(self):
        self.key = KEY

    def page(self):
        return Page(self)


class Page:
    def __init__(self, client):
        self.client, self.clients, self.rows = client, {"all": [client]}, [1, 2]
        self.count = self.rows.__len__

    def each(self):
        yield from self.rows


@pytest.fixture
def python():
    with LocalPythonExecutor(["*"]) as executor:
        yield executor


def test_a_handle_that_nobody_asked_for_warns_once_for_each_type(python):
    python.send_tools({"connect": Client, "rows": lambda: iter([1])})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        python.send_variables({"clients": [Client(), Client()]})
        assert python("connect().page().rows + [*rows(), *rows()]").output == [1, 2, 1, 1]
    assert [each.category for each in caught] == [HandleWarning] * 2
    assert "Client cannot be copied" in str(caught[0].message)
    assert "ferrule_sandbox.handle()" in str(caught[0].message)


@strict
def test_as_an_error_the_warning_keeps_the_object_from_code_every_time(python):
    python.send_tools({"connect": Client})
    for _ in range(2):
        with pytest.raises(InterpreterError, match="HandleWarning"):
            python("connect()")


@strict
def test_a_named_handle_and_all_that_it_leads_to_work_without_a_warning(python):
    client, got = Client(), []
    python.send_tools({"take": got.append, "listen": lambda: AgentAudio([0.5])})
    python.send_variables({"page": handle(client.page())})
    assert python("take(page.client)\npage.client.page().client.key, listen().to_raw()").output == (KEY, [0.5])
    assert got[0] is client


@strict
def test_a_value_that_could_be_copied_stays_on_the_host_when_it_is_named(python):
    @dataclass
    class Basket:
        items: list

        def add(self, item):
            self.items.append(item)

    basket, log = Basket([]), []
    python.send_variables({"basket": handle(basket), "log": handle(handle(log)), "copy": log})
    python("basket.add('tea')\nlog.append(1)\ncopy.append(2)")
    assert (basket.items, log) == (["tea"], [1])


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
@strict
def test_an_agent_uses_a_named_connection(executor_type):
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    source = "with db:\n    db.isolation_level = None\nfinal_answer([n for n, in db.execute('select 7')])"
    agent = CodeAgent([], ScriptedModel([code(source)]), executor_type=executor_type, verbosity_level=-1)
    assert agent.run("Ask.", additional_args={"db": handle(connection)}) == [7]
    assert connection.isolation_level is None
    assert "Connection with " in agent.memory.steps[0].task
    assert isinstance(handle(connection), sqlite3.Connection)
    connection.close()


@unnamed
def test_an_unnamed_handles_attributes_give_data_and_no_other_object(python):
    python.send_variables({"page": Client().page()})
    assert python("page.rows, page.count(), hasattr(page, 'client')").output == ([1, 2], 2, False)
    for name in ("client", "clients"):
        with pytest.raises(InterpreterError, match=rf"Page.{name} leads to another object.*ferrule_sandbox.handle"):
            python(f"page.{name}")


@unnamed
def test_a_models_nested_models_are_read(python):
    pydantic = pytest.importorskip("pydantic")
    line = pydantic.create_model("Line", price=(int, 3))
    python.send_variables({"order": pydantic.create_model("Order", lines=(list[line], [line()]))()})
    assert python("order.lines[0].price, order.model_dump()").output == (3, {"lines": [{"price": 3}]})


class Cube:
    def __array__(self):
        raise NotImplementedError

    def slice(self):
        return Cube()


@strict
def test_an_array_that_cannot_be_copied_is_refused_unless_it_is_named(python):
    with pytest.raises(SerializationError, match=r"Cube cannot be copied.*convert it.*ferrule_sandbox.handle"):
        python.send_variables({"cube": Cube()})
    python.send_variables({"cube": handle(Cube()), "shelf": handle({"cube": Cube()})})
    assert type(python("cube.slice()").output) is Cube
    with pytest.raises(InterpreterError, match="Cube cannot be copied"):
        python("shelf['cube']")


@pytest.mark.needs("polars")
def test_a_lazy_frame_is_refused(python):
    import polars as pl

    with pytest.raises(SerializationError, match=r"LazyFrame cannot be copied.*collect"):
        python.send_variables({"query": pl.LazyFrame({"a": [1]})})


@unnamed
def test_a_refusal_and_the_end_of_an_iterator_are_repeated_when_a_run_is_resumed(tmp_path):
    @tool
    def search() -> object:
        """Gives a page."""
        return Client().page()

    @tool(requires_approval=True)
    def confirm() -> str:
        """Waits for a person."""
        return "yes"

    def agent():
        blocks = ["page = search()\nseen = [*page.each()], hasattr(page, 'client')", "final_answer([seen, confirm()])"]
        store = f"sqlite:///{tmp_path}/runs.db"
        return CodeAgent([search, confirm], ScriptedModel(list(map(code, blocks))), store=store, verbosity_level=-1)

    with pytest.raises(RunPaused):
        agent().run("Search.", run_id="r")
    assert agent().resume("r", approve=True) == [([1, 2], False), "yes"]


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        status = int(self.path[1:4])
        self.send_response(status)
        if status == 302:
            self.send_header("Location", "/200")
        self.send_header("Content-Length", "8")
        self.end_headers()
        self.wfile.write(b'{"n": 1}')

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def with_requests(url, headers):
    return pytest.importorskip("requests").get(url, headers=headers)


def with_httpx(url, headers):
    return pytest.importorskip("httpx").get(url, headers=headers, follow_redirects=True)


def with_urllib3(url, headers):
    return pytest.importorskip("urllib3").request("GET", url, headers=headers)


def with_urllib(url, headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers))
    except urllib.error.HTTPError as error:
        return error


def error_of(get):
    def get_error(url, headers):
        response = get(url, headers)
        try:
            return response.raise_for_status()
        except Exception as error:
            return error

    return get_error


# Reads every attribute and calls every method that needs no argument, to a depth of four, and keeps all that is said.
EXPLORE = """
said, seen = [], set()
def explore(value, depth):
    said.append(str(value))
    if isinstance(value, (list, tuple, dict)):
        steps = [lambda item=item: item for item in (value.values() if isinstance(value, dict) else value)]
    elif "on the host" in repr(value) and not isinstance(value, str) and value not in seen:
        seen.add(value)
        steps = [lambda name=name: getattr(value, name) for name in names]
    else:
        steps = [value] if callable(value) else []
    for step in steps if depth else ():
        try:
            explore(step(), depth - 1)
        except Exception as error:
            said.append(str(error))
explore(response, 4)
said
"""


@unnamed
@pytest.mark.parametrize("wrap", [handle, lambda response: response], ids=["named", "unnamed"])
@pytest.mark.parametrize("status", [302, 404])
@pytest.mark.parametrize(
    "get", [with_requests, with_httpx, with_urllib3, with_urllib, error_of(with_requests), error_of(with_httpx)]
)
def test_a_response_does_not_give_away_its_requests_key(python, api, get, status, wrap):
    response = get(f"{api}/{status}/{KEY}?key={KEY}", {"Authorization": KEY})
    names = {*dir(response), *dir(http.client.HTTPResponse), "request", "headers", "items", "url", "raise_for_status"}
    python.send_variables({"response": wrap(response), "names": sorted(n for n in names if n[0] != "_")})
    said = python(EXPLORE).output
    assert KEY not in "".join(said)
    assert response is None or any("stays on the host" in text for text in said)


@unnamed
def test_a_response_gives_what_the_server_said(python, api):
    python.send_variables({get.__name__: get(f"{api}/200", {}) for get in (with_requests, with_httpx, with_urllib)})
    python.send_variables({"missing": with_requests(f"{api}/404", {})})
    for name in ("with_requests", "with_httpx"):
        source = f"r = {name}\nr.raise_for_status()\nr.status_code, r.json(), r.headers['content-length'], r.text"
        assert python(source).output == (200, {"n": 1}, "8", '{"n": 1}')
    source = "import json\nwith with_urllib as r:\n    got = r.status, json.load(r), dict(r.headers)['Content-Length']"
    assert python(f"{source}\ngot").output == (200, {"n": 1}, "8")
    with pytest.raises(InterpreterError, match="HTTPError: 404 Client Error: Not Found for url: <URL>"):
        python("missing.raise_for_status()")

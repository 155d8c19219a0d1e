"""What code leaves in a library's modules comes back, by whatever name or route it was changed."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from store_helpers import break_off

from ferrule import SQLStore
from ferrule.errors import InexactResume

CHECKPOINTED = "import threading\n(t := threading.Thread()).start()\nt.join()\n"  # a thread makes one due
LEDGER = """
import itertools, threading
_currency, _rates, _cache, _local, _numbers = "EUR", {"nested": []}, {}, threading.local(), itertools.count()
class Books:
    opened = 0
def _closure():
    count = 0
    def bump():
        nonlocal count
        count += 1
        return count
    return bump
bump = _closure()
def switch(currency):
    global _currency
    _currency = currency
def quote(rate):
    _rates["nested"].append(rate)
def open_books():
    Books.opened += 1
def sign_in(user):
    _local.user = user
def number():
    return next(_numbers)
def square(n):
    return _cache.setdefault(n, n * n)
def describe():
    return [_currency, _rates, Books.opened, vars(_local)]
"""


@pytest.fixture
def ledger(tmp_path):
    """An installed library, of which Ferrule knows nothing."""
    (directory := tmp_path / "site-packages").mkdir()
    (directory / "ledger.py").write_text(LEDGER)
    options = {"executor_kwargs": {"read": [directory]}}
    return f"import sys\nsys.path.append({str(directory)!r})\nimport ledger\n", options


def lost(bank):
    return next(snapshot for _, snapshot in SQLStore(bank.store).load("r").snapshots() if snapshot).lost


@pytest.mark.parametrize(
    ("change", "expression", "value"),
    [
        ("ledger.switch('NOK')", "ledger.describe()[0]", "NOK"),
        ("quoted = list(map(ledger.quote, [1, 2]))", "ledger.describe()[1]", {"nested": [1, 2]}),
        ("from ledger import open_books as go\ngo()", "ledger.describe()[2]", 1),
        ("ledger.sign_in('ada')\nimport colorsys", "ledger.describe()[3]", {"user": "ada"}),
        ("ledger.bump()", "ledger.bump()", 2),
        ("ledger.number()", "ledger.number()", 1),
        ("import html.entities as e\ne.html5.update({'mine;': '!'})", "__import__('html').unescape('&mine;')", "!"),
        ("import csv\nalias = csv.excel\nlist(map(setattr, [alias], ['delimiter'], ';'))", "csv.excel.delimiter", ";"),
        ("import socket\nprint(socket.setdefaulttimeout(7))", "socket.getdefaulttimeout()", 7),
        ("import ctypes\nctypes.CDLL(None).nice(1)", "__import__('os').nice(0)", min(os.nice(0) + 1, 19)),
        ("from sys import path", "(path.append('x'), sys.path[-1])[1]", "x"),
    ],
)
def test_a_change_to_a_library_comes_back(bank, ledger, change, expression, value):
    setup, options = ledger
    break_off(bank.code_agent(setup + CHECKPOINTED + change, **options))
    assert (bank.code_agent(f"final_answer({expression})", **options).resume("r"), bank.notices) == (value, [])


def test_a_library_is_watched_again_after_a_checkpoint_is_loaded(bank, ledger):
    setup, options = ledger
    break_off(bank.code_agent(setup + CHECKPOINTED, **options))
    bank.code_agent(CHECKPOINTED + "ledger.switch('NOK')\nfinal_answer(0)", **options).resume("r")
    last = bank.code_agent("final_answer(ledger.describe()[0])", **options)
    assert last.run("And?", run_id="r", reset=False) == "NOK"


def test_caches_and_everyday_use_of_the_standard_library_need_no_replay(bank, ledger):
    setup, options = ledger
    use = (
        "import asyncio, datetime, inspect, re, subprocess, tempfile, urllib.parse, uuid\n"
        "ledger.square(3), re.findall('a+', 'aa'), datetime.datetime.strptime('2020', '%Y'), inspect.stack()\n"
        "tempfile.mkdtemp(), urllib.parse.unquote('%20'), uuid.uuid4(), subprocess.run('true')\n"
        "asyncio.run(asyncio.sleep(0))"
    )
    break_off(bank.code_agent(setup + CHECKPOINTED + use, **options))
    assert lost(bank) == []


def test_a_module_that_a_replay_leaves_in_another_state_is_an_error(bank):
    break_off(bank.code_agent("open('m.py', 'w').close()\nimport m, os\nm.born = os.getpid()"))
    with pytest.raises(InexactResume, match="gave m another value"):
        bank.code_agent("final_answer(m.born)").resume("r")


class Cookies(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Cookie"], self.headers["X-User"]))
        self.send_response(204)
        self.send_header("Set-Cookie", "session=7")
        self.end_headers()


@pytest.mark.needs("httpx")
def test_an_http_client_comes_back_with_its_cookies_and_repeats_no_request(bank):
    with HTTPServer(("127.0.0.1", 0), Cookies) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"executor_kwargs": {"network": True}}
        block = (
            f"import httpx\nurl = 'http://127.0.0.1:{server.server_port}'\n"
            "with httpx.Client() as closed:\n    reply = closed.get(url + '/a')\n"
            "client = httpx.Client(base_url=url, headers={'X-User': 'ada'})\nclient.get('/b').status_code"
        )
        break_off(bank.code_agent(block, **options))
        last = (
            "context = client._transport._pool._ssl_context\n"
            "final_answer([closed.is_closed, reply.status_code, client.get('/c').status_code, context.check_hostname])"
        )
        with bank.code_agent(last, **options) as resumed:
            assert resumed.resume("r") == [True, 204, 204, True]
        server.shutdown()
    assert server.seen == [("/a", None, None), ("/b", None, "ada"), ("/c", "session=7", "ada")]


@pytest.mark.parametrize(
    ("setup", "expression", "value"),
    [
        (
            "import io, logging\nlogging.basicConfig(stream=(out := io.StringIO()), level=10, format='%(name)s')\n"
            "log = logging.getLogger('a')\nlogging.getLogger('a.b').setLevel(40)",
            "(log.debug(''), logging.getLogger('a.b').info(''), out.getvalue())[2]",
            "a\n",
        ),
        (
            "import io, logging.handlers\ntarget = logging.StreamHandler(out := io.StringIO())\n"
            "logging.root.addHandler(logging.handlers.MemoryHandler(9, target=target))\nlogging.warning('x')",
            "(logging.shutdown(), out.getvalue())[1]",
            "x\n",
        ),
        ("import __main__\nrows = [1]", "rows", [1]),
        ("import mimetypes\nmimetypes.add_type('a/b', '.ab')", "mimetypes.guess_type('n.ab')[0]", "a/b"),
        (
            "import tempfile\nwith tempfile.NamedTemporaryFile('w', delete=False) as f:\n    f.write('x')",
            "[f.closed, open(f.name).read()]",
            [True, "x"],
        ),
        (
            "class Bag:\n    def __getattr__(self, name): return self.items[name]\nbag = Bag()\nbag.items = {'a': 1}",
            "bag.a",
            1,
        ),
        (
            "import math\nown = float('nan')\nvalues = [math.nan, own, float('nan')]",
            "[[each is nan for each in values] for nan in (math.nan, own)]",
            [[True, False, False], [False, True, False]],
        ),
    ],
)
def test_a_checkpoint_alone_brings_back(bank, setup, expression, value):
    break_off(bank.code_agent(CHECKPOINTED + setup))
    assert lost(bank) == []
    assert (bank.code_agent(f"final_answer({expression})").resume("r"), bank.notices) == (value, [])

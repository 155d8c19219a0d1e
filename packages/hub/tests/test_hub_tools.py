import asyncio
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import hub_sample_tools as samples
import pytest
from hub_helpers import defined, everything_in

from ferrule import ConfigurationError, MissingPluginError, Tool, VisitWebpageTool, tool
from ferrule_hub import NotSavedWarning, tool_from_folder

pytestmark = pytest.mark.filterwarnings("error::ferrule_hub.NotSavedWarning")

KEY = "k9Qz71LmXw40"


def reloaded(original, **arguments):
    return Tool.from_dict(json.loads(json.dumps(original.to_dict())), **arguments)


@pytest.mark.parametrize(
    ("original", "arguments", "result"),
    [
        (samples.book_berth, {"port": "Oban", "boat": {"metres": 10, "rig": "ketch"}}, "KETCH price 90"),
        (samples.count_words, {"markup": "<p>ebb flow ebb</p>"}, 4),
        (samples.factorial, {"n": 5}, 120),
        (tool(samples.speed), {"kmh": 1.852}, 1),
        (samples.Knots(3), {"value": 10}, 5.4),
        (samples.Knots(digits=2, convert=lambda kmh: kmh / 3), {"value": 10}, 3.33),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_tool_comes_back_the_same_and_can_be_saved_again(original, arguments, result):
    assert "hub_sample" not in original.to_dict()["code"].replace("getLogger('hub_sample_tools')", "")
    for loaded in (once := reloaded(original), reloaded(once)):
        assert (loaded.to_code_prompt(), loaded.parameters) == (original.to_code_prompt(), original.parameters)
        answer = loaded(**loaded.bind((), arguments))
        answer = asyncio.run(answer) if asyncio.iscoroutine(answer) else answer
        assert str(answer).removesuffix(".0") == str(result)


def test_a_saved_tool_needs_nothing_of_the_process_that_saved_it(tmp_path):
    samples.count_words.save(tmp_path / "words")
    script = "from ferrule_hub import tool_from_folder; print(tool_from_folder('words')('<p>a b</p>'))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "4\n"
    assert set(everything_in(tmp_path / "words")) == {"tool.py", "app.py", "requirements.txt"}


def test_a_tool_defined_inside_a_function_keeps_its_closure_types_and_strings():
    from dataclasses import dataclass

    greeting, usual = "Ahoy", 2

    @dataclass
    class Crew:
        names: list[str]

    @tool(idempotent=True, description=f"Say {greeting}.", requires_approval=lambda times: times > usual)
    def hail(crew: Crew, times: int = usual) -> str:
        return f"""{greeting * times}
        {crew.names[0]}"""

    loaded = reloaded(hail)
    assert loaded(**loaded.bind([{"names": ["Ann"]}], {})) == "AhoyAhoy\n        Ann"
    assert (loaded.description, loaded.idempotent) == ("Say Ahoy.", True)
    assert (loaded.requires_approval(2), loaded.requires_approval(3)) == (False, True)


@pytest.mark.parametrize(
    "source",
    [
        "import ferrule\n@ferrule.tool\ndef made() -> int:\n\tif True:\n\t\treturn 7",
        "from math import *\n@tool\ndef made() -> int: return floor(pi) + 4",
        "import os.path as p\n@tool\ndef made() -> int: return len(p.join('abc', 'def'))",
        "SEEN = 6\n@tool\ndef made() -> int:\n    global SEEN\n    SEEN += 1\n    return SEEN",
        "def a(): return 7\nSTEPS = {'x': (a, {1.5}, float('inf'))}\n@tool\ndef made() -> int: return STEPS['x'][0]()",
        "def a(): return 7\nb = a\n@tool\ndef made() -> int: return b()",
        "from functools import cache\n@cache\ndef a(): return 7\n@tool\ndef made() -> int: return a()",
        "from decimal import Decimal\nN = 7\nD = Decimal(N)\n@tool\ndef made() -> int: return int(D)",
        "from pathlib import Path\nP = Path('a/7')\n@tool\ndef made() -> int: return int(P.name)",
        "from typing import Literal\nSize = Literal[7]\n@tool\ndef made(size: Size = 7) -> int: return size",
        "from typing import TypedDict\nclass R(TypedDict):\n    n: int\n@tool\ndef made() -> int: return R(n=7)['n']",
        "from enum import Enum\nclass E(Enum):\n    A = 1\n@tool\ndef made(e: 'E | None' = None) -> int: return 7",
        "class A:\n    b: 'B'\nclass B:\n    a: 'A'\n@tool\ndef made() -> int: return A() and 7",
        "def len(x): return 7\n@tool\ndef made() -> int: return len('')",
        "@tool\ndef inner() -> int: return 7\n@tool\ndef made() -> int: return inner() + len(inner.inputs)",
        "def built() -> int: return 7\nmade = tool(built)",
        "limit = 7\nclass T(Tool):\n    name, description, inputs, output_type = 't', 'd', {}, 'any'\n    limit = limit"
        "\n    def forward(self): return self.limit\nmade = T()",
        "class A:\n    def f(self): return B().n\nclass B(A):\n    n = 7\n@tool\ndef made() -> int: return A().f()",
    ],
)
def test_ways_of_writing_a_tool(source, tmp_path):
    original = defined(source, tmp_path)["made"]
    loaded = reloaded(original)
    assert (loaded(), loaded.parameters) == (7, original.parameters)


@pytest.mark.needs("IPython")
def test_a_tool_spread_over_a_notebooks_cells(tmp_path):
    cells = [
        "import os, re\nfrom dataclasses import dataclass\nfrom typing import Optional\nfrom ferrule import Tool, tool",
        "BASE = os.environ['PLAIN']\nWORD = re.compile('old')",
        "WORD = re.compile('new')\nVALUE = BASE + '!'",
        "@dataclass\nclass Point:\n    x: int",
        "@tool\ndef made(point: Optional[Point] = None) -> str:\n    return WORD.pattern + VALUE + str(Point(1).x)",
        "made.save('out')",
    ]
    shell = "from IPython import InteractiveShell as S\nfor cell in {}: S.instance().run_cell(cell, True).raise_error()"
    variables = os.environ | {"PLAIN": KEY, "IPYTHONDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", shell.format(cells)], cwd=tmp_path, env=variables, check=True)
    assert KEY not in str(everything_in(tmp_path / "out"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAIN", "-")
        assert tool_from_folder(tmp_path / "out")() == "new-!1"


def test_postponed_annotations_may_name_what_is_not_there(tmp_path):
    path = tmp_path / "later.py"
    path.write_text(
        "from __future__ import annotations\nfrom ferrule import tool\n"
        "def helper(frame: pandas.DataFrame) -> Missing: return 7\n@tool\ndef made() -> int: return helper(None)"
    )
    exec(compile(path.read_text(), path, "exec"), namespace := {"__name__": "later"})
    assert reloaded(namespace["made"])() == 7


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("L = __import__('threading').Lock()\nL.acquire()\n@tool\ndef made() -> bool: return L.locked()", "in `setup`"),
        (
            "import hub_sample_units\n@tool\ndef made() -> int: return hub_sample_units.X",
            "from hub_sample_units import",
        ),
        ("@tool\ndef made() -> int:\n    from hub_sample_units import X", "imports your module hub_sample_units"),
        ("def build_tool(): return 7\n@tool\ndef made() -> int: return build_tool()", "needs the name build_tool"),
        ("H = {}\nH['a'] = os.environ['PATH']\n@tool\ndef made() -> int: return H", "H may hold a key"),
        ("@tool\ndef made() -> str: return __file__", "pass their directory as an argument"),
        ("@tool\ndef made() -> str: return undefined", "the value of undefined is gone"),
        ("class C:\n    def m(self) -> int: return 1\nmade = tool(C().m)", "bound method"),
        ("exec('def f() -> int: return 1')\nmade = tool(f)", "source of f cannot be found"),
        ("from functools import cache\ndef f() -> int: return 1\nmade = tool(cache(f))", "f is wrapped"),
        ("def outer(n):\n    def f() -> int:\n        nonlocal n\n    return f\nmade = tool(outer(1))", "stand alone"),
        ("from hub_sample_tools import Forecast\nmade = Forecast(object(), '')", "needs the argument area"),
        (
            "from hub_sample_units import to_knots\nKM_PER_MILE = 2\n@tool\ndef made() -> int: to_knots(KM_PER_MILE)",
            "two",
        ),
    ],
)
def test_what_cannot_be_saved_is_refused_with_the_fix(source, message, tmp_path):
    with pytest.raises(ConfigurationError, match=f"cannot be saved, because .*{message}"):
        defined(source, tmp_path)["made"].save(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_rule_for_approval_that_cannot_be_saved_asks_every_time():
    knots = samples.Knots()
    knots.requires_approval = {1}.__contains__
    with pytest.warns(NotSavedWarning, match="every call will need approval"):
        assert reloaded(knots).requires_approval is True


def test_a_key_among_the_arguments_is_left_out_and_can_be_given_again():
    with pytest.warns(NotSavedWarning, match="api_key: keys are never saved") as caught:
        saved = samples.Forecast("Biscay", KEY).to_dict()
    assert caught[0].filename == __file__
    assert KEY not in str(saved)
    assert Tool.from_dict(saved, api_key="new")() == "Biscay with new"
    assert Tool.from_dict(saved, api_key="new", area="Malin")() == "Malin with new"
    with pytest.raises(ConfigurationError, match=r"api_key.*give its arguments by name"):
        Tool.from_dict(saved)


@pytest.mark.parametrize(
    ("lines", "variable"),
    [
        (f"API_KEY = {KEY!r}\nVALUE = API_KEY", "API_KEY"),
        (f"API_KEY = {KEY!r}\nVALUE = f'Key {{API_KEY}}'", "API_KEY"),
        (f"TOKEN = {KEY!r}\nVALUE = {{'Authorization': 'Bearer ' + TOKEN}}", "TOKEN"),
        ("VALUE = os.environ['PLAIN']", "PLAIN"),
        ("A = os.environ['PLAIN']\nVALUE = [A + '!']", "PLAIN"),
        ("from os import getenv as get\nVALUE = get('PLAIN')", "PLAIN"),
    ],
)
def test_a_key_in_a_global_is_read_from_the_environment(lines, variable, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIN", KEY)
    made = defined(f"{lines}\n@tool\ndef made() -> str: return str(VALUE)", tmp_path)["made"]
    with pytest.warns(NotSavedWarning, match=f"from the variable {variable}") if KEY in lines else nullcontext():
        saved = made.to_dict()
    assert KEY not in saved["code"]
    monkeypatch.setenv(variable, "another")
    assert "another" in Tool.from_dict(saved)()
    if "getenv" not in lines:
        monkeypatch.delenv(variable)
        with pytest.raises(ConfigurationError, match=f"set the variable '{variable}'"):
            Tool.from_dict(saved)


@pytest.mark.parametrize(
    "line",
    [
        f"api_key = {KEY!r}",
        f"dict(password={KEY!r})",
        "settings = {'password': 'sesame'}",
        f"headers = {{'X-Api-Key': {KEY!r}}}",
        f"os.environ['SERVICE_TOKEN'] = {KEY!r}",
        f"os.getenv('SERVICE_TOKEN', {KEY!r})",
        f"def inner(secret={KEY!r}): pass",
        f"url = 'postgresql://me:{KEY}@db/main'",
        f"url = 'https://example.org/?q=1&apikey={KEY}'",
        f"pass  # sk-{KEY}{KEY}",
        f"print('{KEY}-in-use')",
    ],
)
def test_a_key_in_the_code_stops_the_save(line, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", f"{KEY}-in-use")
    with pytest.raises(ConfigurationError, match=r"Nothing was saved.*os\.environ") as caught:
        defined(f"@tool\ndef made() -> None:\n    {line}", tmp_path)["made"].save(tmp_path / "out")
    assert KEY not in str(caught.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "line",
    [
        "sorted([], key=len), dict(key='created_at', sort_key='createdAt', token='<|endoftext|>')",
        "password_prompt, token_url = 'Password: ', 'https://example.org/token'",
        "key = os.environ.get('SERVICE_API_KEY', ''); url = f'https://me:{key}@example.org/?key={key}'",
        "dict(api_key='none', password='', secret='<yours>', Authorization='Bearer ')",
        "cache_key = 'tides:v2'; primary_key = 'CustomerID'",
        "hf_hub_download_with_retries = 'task-oriented-dialogue-2024'",
    ],
)
def test_what_only_sounds_like_a_key_is_saved(line, tmp_path):
    assert line in defined(f"@tool\ndef made() -> None:\n    {line}", tmp_path)["made"].to_dict()["code"]


def test_an_installed_tool_is_imported_with_its_options():
    saved = VisitWebpageTool(max_output_length=1234).to_dict()
    loaded = Tool.from_dict(saved)
    assert (type(loaded), loaded.max_output_length) == (VisitWebpageTool, 1234)
    assert "from ferrule import VisitWebpageTool" in saved["code"]
    assert saved["requirements"] == ["ferrule", "ferrule-tools-web"]


def test_requirements_are_distributions_not_modules(tmp_path):
    source = (
        "import yaml, json\n@tool\ndef made() -> None:\n    from PIL import Image\n    import absent\n    yaml, json"
    )
    assert defined(source, tmp_path)["made"].to_dict()["requirements"] == ["PyYAML", "absent", "ferrule", "pillow"]


def test_once_ferrule_is_published_it_is_a_requirement_like_any_other(tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule_hub._requirements.ON_PYPI", True)
    samples.factorial.save(tmp_path)
    assert (tmp_path / "requirements.txt").read_text() == "ferrule\nferrule-hub\nferrule-ui-gradio\n"


def test_tools_share_a_folder_and_replace_no_file_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule_hub._requirements.ON_PYPI", False)
    (tmp_path / "requirements.txt").write_text("mine==1")
    (tmp_path / "mine.py").write_text("precious = 1")
    for _ in range(2):
        samples.factorial.save(tmp_path, "factorial", make_gradio_app=False)
    with pytest.raises(ConfigurationError, match=r"would replace .*mine\.py"):
        samples.factorial.save(tmp_path, "mine")
    with pytest.raises(ConfigurationError, match="a module's name"):
        samples.factorial.save(tmp_path, f"..{os.sep}up")
    files = everything_in(tmp_path)
    assert files.keys() == {"mine.py", "factorial.py", "requirements.txt"}
    assert files["mine.py"] == "precious = 1"
    mine, note, example, ours = files["requirements.txt"].splitlines()
    assert (mine, note[0], example[0], ours) == ("mine==1", "#", "#", "# ferrule")
    assert tool_from_folder(tmp_path, "factorial")(3) == 6


def test_from_code_takes_the_last_tool_of_handwritten_code():
    source = Path(samples.__file__).read_text(encoding="utf-8")
    assert Tool.from_code(source, area="Fastnet", api_key="k")() == "Fastnet with k"
    assert Tool.from_code("\ufefffrom smolagents import tool\r\n@tool\r\ndef one() -> int: return 1")() == 1


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("x = 1", ConfigurationError, "defines no tool"),
        ("x = (\n", ConfigurationError, "not valid Python.*line 1"),
        ("import absent_library", MissingPluginError, "absent_library.*install its requirements"),
        ("1 / 0", ConfigurationError, "ZeroDivisionError"),
        ("def build_tool(): return 1", ConfigurationError, "must give a Tool"),
        (b"x", ConfigurationError, "must be text"),
    ],
)
def test_bad_code_gets_a_clear_error(code, error, message):
    with pytest.raises(error, match=message):
        Tool.from_code(code)

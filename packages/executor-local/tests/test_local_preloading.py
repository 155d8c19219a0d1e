import sys

import pytest

from ferrule import CodeAgent
from ferrule.errors import InterpreterError
from ferrule.testing import ScriptedModel, code
from ferrule_executor_local._preloading import opens_with_pandas

pytest.importorskip("pandas")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux preloads")

# The server freezes what it has loaded, so the collector does not list it.
WAS_PRELOADED = "import gc, pandas\nwas_preloaded = not any(each is vars(pandas) for each in gc.get_objects())\n"


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("# Load it\nimport os, numpy as np\nfrom pathlib import Path\nimport pandas as pd\nx = 1", True),
        ("from pandas.api import types", True),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport pandas", False),
        ("import settings, pandas", False),
        ("from . import pandas", False),
        ("print('pandas')", False),
        ("import pandas\n(", False),
    ],
)
def test_only_plain_imports_may_come_first(block, expected):
    assert opens_with_pandas(block) is expected


def test_sandboxes_share_no_change_and_no_random_numbers(sandbox):
    block = WAS_PRELOADED + "import numpy\nmark = hasattr(pandas, 'mark')\npandas.mark = 1\n"
    results = [sandbox()(block + "was_preloaded, mark, int(numpy.random.randint(2**62))").output for _ in range(3)]
    assert [result[:2] for result in results] == [(True, False)] * 3
    assert len({result[2] for result in results}) == 3


def test_it_is_confined_and_rolled_back_like_any_other(sandbox, tmp_path):
    (canary := tmp_path / "canary.csv").write_text("a\n1\n")
    executor = sandbox(max_processes=8)
    block = WAS_PRELOADED + "import os\nframe = pandas.DataFrame({'a': [1, 2]})\nwas_preloaded, os.environ['HOME']"
    assert executor(block).output == (True, str(executor.scratch.with_name("home")))
    with pytest.raises(InterpreterError, match="PermissionError"):
        executor(f"pandas.read_csv({str(canary)!r})")
    with pytest.raises(InterpreterError, match="as they were"):
        executor("frame['a'] = 0\nos._exit(1)")
    assert executor("int(frame.a @ frame.a)").output == 5


def test_env_could_change_the_import(sandbox):
    assert sandbox(env={"OMP_NUM_THREADS": "1"})(WAS_PRELOADED + "was_preloaded").output is False


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_stored_run_records_the_import(tmp_path, is_stored):
    model = ScriptedModel([code(WAS_PRELOADED + "final_answer(was_preloaded)")])
    with CodeAgent([], model, store=f"sqlite:///{tmp_path}/runs.db" if is_stored else None) as agent:
        assert agent.run("Look.") is not is_stored

"""Building an agent checks its executor's options, and pays for nothing else."""

import subprocess
import sys

import pytest

from ferrule.errors import ConfigurationError
from ferrule_executor_local import LocalPythonExecutor

MACHINERY = {
    "ctypes",
    "hashlib",
    "selectors",
    "signal",
    "socket",
    "subprocess",
    "sysconfig",
    "ferrule_executor_local._directories",
    "ferrule_executor_local._launcher",
    "ferrule_sandbox._client",
    "ferrule_sandbox.guest",
}
PROGRAM = """
import sys
from ferrule import CodeAgent
from ferrule.registry import installed_plugins
from ferrule.testing import ScriptedModel

installed_plugins()
before = set(sys.modules)
agent = CodeAgent([], ScriptedModel([]), executor_kwargs={"read": ["."], "env": {"A": "b"}})
print(*set(sys.modules) - before)
agent.python_executor("1")
print(*set(sys.modules) - before)
"""


def test_building_an_agent_imports_none_of_the_machinery(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    when_built, when_used = (set(line.split()) for line in output.splitlines())
    assert "ferrule_executor_local._executor" in when_built
    assert when_built & MACHINERY == set()
    assert {name for name in MACHINERY if name.startswith("ferrule")} <= when_used


def test_a_function_that_cannot_be_called_is_refused_before_the_first_use():
    with pytest.raises(ConfigurationError, match="cannot be called"):
        LocalPythonExecutor(additional_functions={"limit": 3})

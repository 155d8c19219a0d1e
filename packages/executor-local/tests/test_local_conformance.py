import pytest
from local_helpers import WithoutFork

from ferrule_conformance import ExecutorConformance
from ferrule_executor_local import InProcessExecutor, LocalPythonExecutor


class TestLocal(ExecutorConformance):
    def make_executor(self, **options):
        return LocalPythonExecutor(**options)


class TestInProcess(ExecutorConformance):
    isolated = False
    repeats_readings = False

    def make_executor(self, **options):
        return InProcessExecutor(**options)


@pytest.mark.needs("a new interpreter for each test")
@pytest.mark.filterwarnings("ignore:This system cannot")
class TestWithoutFork(ExecutorConformance):
    def make_executor(self, **options):
        return WithoutFork(**options)

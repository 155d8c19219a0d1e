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

from sandbox_helpers import PipeExecutor

from ferrule_conformance import ExecutorConformance


class TestRemote(ExecutorConformance):
    def make_executor(self, **options):
        return PipeExecutor(**options)

from ferrule_executor_local._fork_server import FORK_SERVER
from ferrule_sandbox import WorkerExecutor, WorkerStream


class LocalPythonExecutor(WorkerExecutor):
    def start_worker(self) -> WorkerStream:
        return FORK_SERVER.open_sandbox()

import sys
from contextlib import closing

from ferrule.executors import HostCall
from ferrule_sandbox import (
    WORKER_ENV,
    RemotePythonExecutor,
    WorkerExecutor,
    guest_command,
    process_stream,
    worker_command,
)


class PipeExecutor(RemotePythonExecutor):
    """A remote executor whose sandbox is a bare Python, which can import nothing of Ferrule."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.streams = []

    def start_worker(self):
        python, *arguments = worker_command(sys.executable)
        self.streams.append(process_stream([python, "-S", *arguments], env=WORKER_ENV))
        return self.streams[-1]


class FolderExecutor(WorkerExecutor):
    """Starts quickly, from this installation, and treats `folder` as one of the caller's."""

    def __init__(self, folder, **options):
        super().__init__(["*"], **options)
        self.folder = str(folder)

    def worker_settings(self):
        return super().worker_settings() | {"write": [self.folder]}

    def start_worker(self):
        python, *arguments = guest_command("serve_stdio")
        return process_stream([python, "-S", *arguments], env=WORKER_ENV)


def drive(executor, source, tape, stop_at=None, lose_last=False):
    """A block's output and its new entries. It is abandoned at its request number `stop_at`, as at a crash."""
    entries, reply = [], None
    with closing(executor.execute(source, tape)) as execution:
        number = 0
        while True:
            number += 1
            try:
                request = execution.send(reply)
            except StopIteration as finished:
                return finished.value, entries
            is_call = isinstance(request, HostCall)
            if not (is_call or (lose_last and number == stop_at)):
                entries += request.entries
            if number == stop_at:
                return None, entries
            reply = request.function(*request.args) if is_call else None

import sys
from contextlib import closing

from ferrule.executors import HostCall
from ferrule_sandbox import RemotePythonExecutor, process_stream, worker_command


class PipeExecutor(RemotePythonExecutor):
    """A remote executor whose sandbox is a bare Python, which can import nothing of Ferrule."""

    def __init__(self, *args, python=sys.executable, write=(), **options):
        super().__init__(*args, **options)
        self.python, self.write, self.streams = python, [str(folder) for folder in write], []

    def worker_settings(self):
        return super().worker_settings() | {"write": self.write}

    def start_worker(self):
        python, *arguments = worker_command(self.python)
        self.streams.append(process_stream([python, "-S", *arguments], env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}))
        return self.streams[-1]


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

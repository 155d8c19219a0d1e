import sys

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

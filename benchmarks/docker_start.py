"""How long the first result takes in Docker, against a bare `docker run` and the worker's own start.

    python benchmarks/docker_start.py [IMAGE]

Without an image, one is imported from this machine's Python and removed afterwards. Fails if the first result takes
longer than 1.2 times `docker run IMAGE python3 -c pass`, plus the worker's start outside a container.
"""

import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import median

import docker

from ferrule import DockerExecutor, PythonExecutor
from ferrule_executor_docker.testing import import_python_image
from ferrule_sandbox import WORKER_ENV, RemotePythonExecutor, WorkerStream, process_stream, worker_command

ROUNDS, CALLS = 7, 200
MAX_RATIO = 1.2


class PlainProcess(RemotePythonExecutor):
    def start_worker(self) -> WorkerStream:
        return process_stream(worker_command(sys.executable), env=WORKER_ENV)


@contextmanager
def own_image() -> Iterator[str]:
    with closing(docker.from_env()) as client:
        import_python_image(client, name := f"ferrule-benchmark-{uuid.uuid4().hex}")
        try:
            yield name
        finally:
            client.images.remove(name)


def bare_run(image: str) -> float:
    """Without the container's removal, which the first result does not wait for either."""
    name, started = f"ferrule-benchmark-{uuid.uuid4().hex}", time.perf_counter()
    try:
        subprocess.run(["docker", "run", "--name", name, image, "python3", "-c", "pass"], check=True)
        return time.perf_counter() - started
    finally:
        subprocess.run(["docker", "rm", name], capture_output=True)


def first_result(executor: PythonExecutor) -> float:
    with executor:
        started = time.perf_counter()
        if executor("6 * 7").output != 42:
            sys.exit("The first result is wrong.")
        return time.perf_counter() - started


def tool_call(executor: PythonExecutor) -> float:
    with executor:
        executor.send_tools({"echo": lambda n: n})
        executor("echo(0)")
        started = time.perf_counter()
        if executor(f"sum(map(echo, range({CALLS})))").output != sum(range(CALLS)):
            sys.exit("The tool's results are wrong.")
        return (time.perf_counter() - started) / CALLS


def measure(image: str) -> None:
    first_result(DockerExecutor(image=image))  # pulls the image, and fills the caches
    rounds = [
        (bare_run(image), first_result(PlainProcess()), first_result(DockerExecutor(image=image)))
        for _ in range(ROUNDS)
    ]
    bare, worker, ours = map(median, zip(*rounds, strict=True))
    allowed = MAX_RATIO * bare + worker
    rows = {
        "docker run python3 -c pass": bare,
        "the worker's start, without Docker": worker,
        "first result in Docker": ours,
        "allowed": allowed,
        "a tool call from Docker": tool_call(DockerExecutor(image=image)),
    }
    for label, seconds in rows.items():
        print(f"{label:36}{seconds * 1000:9.1f} ms")
    if ours > allowed:
        sys.exit("The first result came too late.")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        with own_image() as image:
            measure(image)

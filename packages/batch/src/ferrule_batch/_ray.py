"""Runs a job on Ray actors. Only the driver hands out tasks and takes results, so none is lost or counted twice."""

import math
import os
import pickle
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.utils import require_count
from ferrule_batch._job import Job
from ferrule_batch._ray_cluster import cluster, require_ray
from ferrule_batch._results import Result
from ferrule_batch._tasks import Task

MAX_DEATHS = 3


class RayRunner:
    """Runs tasks on Ray. Each worker process builds its own agent, and takes several tasks at once.

    Args:
        address: Of a running cluster. Without it, Ray is started on this machine for the time of the job.
        workers: By default one for each CPU, and no more than the concurrency.
    """

    def __init__(self, address: str | None = None, workers: int | None = None) -> None:
        require_ray()
        if workers is not None:
            require_count("workers", workers)
        self.address, self.workers = address, workers

    def run(self, job: Job, tasks: Iterator[Task], concurrency: int) -> Iterator[Result]:
        import ray

        packed = _packed(job)
        with cluster(self.address, min(self.workers or os.cpu_count() or 1, concurrency)):
            cpus = int(ray.cluster_resources().get("CPU", 1))  # type: ignore[no-untyped-call, unused-ignore]
            pool = _Pool(job, packed, tasks, concurrency, min(self.workers or max(cpus, 1), concurrency))
            try:
                yield from pool.results()
            finally:
                pool.close()


class _Actor:
    def start(self, packed: bytes) -> None:
        self._job: Job = pickle.loads(packed).__enter__()

    def solve(self, task: Task) -> Result:
        return self._job.solve(task)

    def stop(self) -> None:
        self._job.interrupt()
        self._job.__exit__()


@dataclass(eq=False)
class _Worker:
    actor: Any
    ready: bool = False
    load: int = 0


class _Pool:
    """A dead worker is replaced, and its tasks are tried again one at a time, in case one of them killed it."""

    def __init__(self, job: Job, packed: bytes, tasks: Iterator[Task], concurrency: int, size: int) -> None:
        self._job, self._packed, self._tasks, self._concurrency = job, packed, tasks, concurrency
        self._room = math.ceil(concurrency / size)
        self._upcoming = next(tasks, None)
        self._suspects: deque[Task] = deque()
        self._deaths: Counter[str] = Counter()
        self._failed_starts = 0
        self._workers: list[_Worker] = []
        self._calls: dict[Any, tuple[_Worker, Task | None]] = {}  # a call without a task starts its worker
        self._running = 0
        for _ in range(size):
            self._add_worker()

    def results(self) -> Iterator[Result]:
        import ray

        while self._upcoming or self._suspects or self._running:
            self._hand_out()
            (call,), _ = ray.wait(list(self._calls))
            worker, task = self._calls.pop(call)
            if task:
                self._running -= 1
            try:
                result = ray.get(call)
            except ray.exceptions.RayTaskError as error:  # `solve` raises nothing, so the job itself is at fault
                raise ConfigurationError(f"A Ray worker cannot run the job: {error.cause!r}") from error
            except ray.exceptions.RayError as error:
                yield from self._after_death(worker, task, error)
                continue
            if task is None:
                worker.ready, self._failed_starts = True, 0
            else:
                worker.load = 0 if task.id in self._deaths else worker.load - 1
                yield result

    def close(self) -> None:
        import ray

        stopping = [worker.actor.stop.remote() for worker in self._workers if worker.ready]
        if stopping:
            ray.wait(stopping, num_returns=len(stopping), timeout=5)
        for worker in self._workers:
            ray.kill(worker.actor)

    def _add_worker(self) -> None:
        import ray

        # One thread more than its tasks need, for `stop`.
        actor: Any = ray.remote(_Actor).options(num_cpus=1, max_concurrency=self._room + 1).remote()
        self._workers.append(worker := _Worker(actor))
        self._calls[actor.start.remote(self._packed)] = worker, None

    def _hand_out(self) -> None:
        ready = [worker for worker in self._workers if worker.ready]
        if self._suspects and ready:
            worker = min(ready, key=lambda each: each.load)
            ready.remove(worker)  # it gets nothing more until it is idle
            if worker.load == 0 and self._running < self._concurrency:
                self._send(worker, self._suspects.popleft(), self._room)
        while self._upcoming and ready and self._running < self._concurrency:
            worker = min(ready, key=lambda each: each.load)
            if worker.load >= self._room:
                break
            self._send(worker, self._upcoming, 1)
            self._upcoming = next(self._tasks, None)

    def _send(self, worker: _Worker, task: Task, load: int) -> None:
        self._calls[worker.actor.solve.remote(task)] = worker, task
        worker.load += load
        self._running += 1

    def _after_death(self, worker: _Worker, task: Task | None, error: Exception) -> Iterator[Result]:
        import ray

        if worker in self._workers:
            self._workers.remove(worker)
            ray.kill(worker.actor)  # it may only be out of reach
            self._add_worker()
        if task is None:
            self._failed_starts += 1
            if self._failed_starts >= MAX_DEATHS * len(self._workers):
                raise ExecutorError(
                    f"Ray's workers die as they start. Does every node have Ferrule with the extra 'ray'? {error}"
                ) from error
            return
        self._deaths[task.id] += 1
        if self._deaths[task.id] < MAX_DEATHS:
            self._suspects.append(task)
        else:
            yield self._job.failure(task, f"WorkerDied: The worker's process died in each of {MAX_DEATHS} attempts.")


def _packed(job: Job) -> bytes:
    from ray import cloudpickle

    try:
        packed: bytes = cloudpickle.dumps(job)  # type: ignore[no-untyped-call, attr-defined, unused-ignore]
    except (TypeError, pickle.PicklingError) as error:
        raise ConfigurationError(
            f"The job cannot be sent to Ray's workers ({error}): create the model and tools inside the function that "
            "builds the agent, and give a judge its model by name."
        ) from error
    return packed

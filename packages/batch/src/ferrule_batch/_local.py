"""Runs a job on threads of this process."""

import threading
import time
from collections.abc import Iterator
from queue import SimpleQueue

from ferrule_batch._job import Job
from ferrule_batch._results import Result
from ferrule_batch._tasks import Task

WIND_DOWN_SECONDS = 5


class LocalRunner:
    """Runs tasks on threads of this process, with one shared agent."""

    def run(self, job: Job, tasks: Iterator[Task], concurrency: int) -> Iterator[Result]:
        waiting: SimpleQueue[Task | None] = SimpleQueue()
        finished: SimpleQueue[Result | BaseException] = SimpleQueue()

        def work() -> None:
            for task in iter(waiting.get, None):
                try:
                    finished.put(job.solve(task))
                except BaseException as error:  # such as a tool's KeyboardInterrupt, which is meant for the job
                    finished.put(error)

        def next_result() -> Result:
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            return outcome

        threads: list[threading.Thread] = []
        try:
            for task in tasks:
                if len(threads) < concurrency:
                    # Daemons, so that a tool that never returns does not hold up Ctrl-C.
                    threads.append(thread := threading.Thread(target=work, name="ferrule-task", daemon=True))
                    thread.start()
                else:
                    yield next_result()
                waiting.put(task)
            for _ in threads:
                yield next_result()
        except BaseException:
            _wind_down(job, threads, waiting)
            raise
        for _ in threads:
            waiting.put(None)


def _wind_down(job: Job, threads: list[threading.Thread], waiting: "SimpleQueue[Task | None]") -> None:
    deadline = time.monotonic() + WIND_DOWN_SECONDS
    for _ in threads:
        waiting.put(None)
    for thread in threads:
        while thread.is_alive() and time.monotonic() < deadline:
            job.interrupt()  # again and again, for a run that had not yet begun
            thread.join(0.05)

"""Host processes that are killed at a chosen record. They are forked from one process that has done their imports."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from functools import cache
from tempfile import TemporaryDirectory

import store_scenarios

from ferrule import SQLStore


class DoomedStore(SQLStore):
    """Boundary 2n is just before record n is written, and 2n + 1 just after."""

    def __init__(self, url, boundary):
        super().__init__(url)
        self.boundaries_left = boundary

    def open(self, run_id):
        log, one_at_a_time = super().open(run_id), threading.Lock()
        append = log.append

        def append_or_die(record):
            with one_at_a_time:
                self.cross_boundary()
                append(record)
                self.cross_boundary()

        log.append = append_or_die
        return log

    def cross_boundary(self):
        if self.boundaries_left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        self.boundaries_left -= 1


@contextmanager
def warm_hosts():
    """Gives a function that runs or resumes a scenario in a new process, and returns that one's exit code."""
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as warm:

        def host(**order):
            print(json.dumps(order), file=warm.stdin, flush=True)
            return int(warm.stdout.readline())

        yield host


def drive(scenario, folder, url, run_id, boundary, resume=False):
    world = store_scenarios.World(folder)
    with getattr(store_scenarios, scenario)(world, DoomedStore(url, boundary)) as agent:
        agent.resume(run_id) if resume else agent.run(store_scenarios.TASK, run_id=run_id)


def serve():
    for line in sys.stdin:
        order = json.loads(line)
        warm_up(order["scenario"], order["url"])
        if (child := os.fork()) == 0:
            try:
                drive(**order)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


@cache
def warm_up(scenario, url):
    """Building an agent loads its plugins, its prompts and the database's driver, and starts nothing."""
    with TemporaryDirectory() as folder:
        agent = getattr(store_scenarios, scenario)(store_scenarios.World(folder), url)
        for each in (agent, *agent.managed_agents.values()):
            each.initialize_system_prompt()
    gc.freeze()  # or each child's first collection would copy every page


if __name__ == "__main__":
    serve()

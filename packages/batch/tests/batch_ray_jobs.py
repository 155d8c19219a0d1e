"""Jobs on a real Ray. Each runs as a program of its own, because Ray changes the process that uses it."""

import ipaddress
import json
import os
import signal
import sys
from pathlib import Path

import psutil

from ferrule import ToolCallingAgent, evaluate
from ferrule.testing import ScriptedModel, tool_call


def build():
    folder = Path(os.environ["HOME"])

    def reply(messages):
        task = messages[1].text.removeprefix("Task: ")
        if task == "poison" or (task == "10" and not (folder / "killed").exists()):
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return tool_call("final_answer", answer=task)

    return ToolCallingAgent([], ScriptedModel(reply), verbosity_level=-1)


def survey():
    """What this program and the Ray that it started consist of, and listen on."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    pids = {process.pid for process in processes}
    listening = [each for each in psutil.net_connections() if each.pid in pids and each.status == psutil.CONN_LISTEN]
    addresses = [ipaddress.ip_address(each.laddr.ip) for each in listening]
    return {
        "loopback": [(getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses],
        "programs": sorted({Path(word).name for process in processes for word in process.cmdline()[:3]}),
    }


def with_deaths():
    from ferrule_batch import RayRunner

    found = {}

    class Surveyed(RayRunner):
        def run(self, *arguments):
            for number, result in enumerate(super().run(*arguments)):
                if number == 0:
                    found.update(survey())
                yield result

    tasks = [{"task": str(task), "expected": task} for task in [*range(25), "poison", *range(25, 30)]]
    evaluate(build, tasks, "out.jsonl", runner=Surveyed(workers=2), concurrency=6, progress=False)
    children = psutil.Process().children(recursive=True)
    found["left running"] = len(psutil.wait_procs(children, timeout=60)[1])
    Path("survey.json").write_text(json.dumps(found))


def by_address(arguments):
    import subprocess

    import ray

    from ferrule_batch._ray_cluster import cluster

    with cluster(None, 1):
        address = ray.get_runtime_context().gcs_address
        subprocess.run([sys.executable, "-m", "ferrule_cli", *arguments, "--address", address], check=True)
        print(f"Still running: {len(ray.nodes())}")


if __name__ == "__main__":
    by_address(sys.argv[1:]) if sys.argv[1:] else with_deaths()

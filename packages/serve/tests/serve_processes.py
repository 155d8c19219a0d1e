"""The real commands, with a config file, tools that leave a trace on disk, and a stand-in for the model's API."""

import os
import re
import subprocess
import sys
import uuid

from ferrule_conformance.chat_server import Call, Reply

CONFIG = """
type: tool_calling
tools: ["shop:ship", "shop:pay"]
managed_agents:
  - {name: clerk, description: Does an order in code., type: code, tools: ["shop:ship", "shop:pay"]}
"""

TOOLS = '''
import os
import time

from ferrule import tool
from ferrule_serve import current_user


def act(effect):
    with open("effects", "a") as file:
        file.write(f"{current_user()} {effect}\\n")
    time.sleep(0.1)
    while os.path.exists("hold"):
        time.sleep(0.02)
    return effect


@tool
def ship(order: int, part: str) -> str:
    """Ship a part."""
    return act(f"{order} {part}")


@tool(requires_approval=True)
def pay(order: int) -> str:
    """Pay."""
    return act(f"{order} paid")
'''

PARTS = ("first", "paid", "last")


def shopkeeper(request):
    """Does "order N" in three calls, and "delegate N" through the clerk, whose blocks need their earlier variables."""
    messages = request.body["messages"]
    step = sum(each["role"] == "assistant" for each in messages)
    verb, order = re.search(r"(order|delegate|clerk) (\d+)", str(messages[1]["content"])).groups()
    if verb == "clerk":
        blocks = [
            f"order = {order}",
            "ship(order, 'first')",
            "pay(order)",
            "ship(order, 'last')",
            "final_answer(order)",
        ]
        return Reply(f"<code>\n{blocks[min(step, 4)]}\n</code>")
    shipping = [Call("ship", {"order": int(order), "part": part}) for part in ("first", "last")]
    calls = [shipping[0], Call("pay", {"order": int(order)}), shipping[1]]
    calls = calls if verb == "order" else [Call("clerk", {"task": f"clerk {order}"})]
    return Reply(f"Step {step}.", calls=[[*calls, Call("final_answer", {"answer": f"done {order}"})][step]])


class Shop:
    def __init__(self, folder, model_url):
        self.folder, self.processes = folder, []
        self._model = ["--model", "openai:stand-in", "--api-base", model_url, "--api-key", "none"]
        (folder / "agent.yaml").write_text(CONFIG)
        (folder / "shop.py").write_text(TOOLS)
        (folder / "effects").touch()

    def start(self, command, *arguments):
        return self.python("-m", "ferrule_cli", command, "--config", "agent.yaml", *self._model, *arguments)

    def python(self, *arguments):
        with (log := self.folder / f"{uuid.uuid4().hex}.log").open("w") as errors:
            environment = os.environ | {"XDG_DATA_HOME": str(self.folder / "data")}
            options = {
                "cwd": self.folder,
                "env": environment,
                "stdout": subprocess.PIPE,
                "stderr": errors,
                "text": True,
            }
            self.processes.append(process := subprocess.Popen([sys.executable, *arguments], **options))
        process.log = log
        return process

    def url_of(self, server):
        url = server.stdout.readline().strip()
        assert url.startswith("http://"), server.log.read_text()
        return url

    def effects(self):
        return (self.folder / "effects").read_text().splitlines()

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()

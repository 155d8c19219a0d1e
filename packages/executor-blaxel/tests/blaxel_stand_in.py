"""Blaxel's control plane, and under /in/NAME the API of each sandbox."""

import json
from base64 import b64encode
from itertools import cycle

from ferrule_conformance.cloud_server import KEY, HttpCloudServer, Refused

REFUSALS = {"key": (401, "AUTHENTICATION_FAILED"), "quota": (429, "QUOTA_EXCEEDED"), "image": (400, "INVALID_IMAGE")}
UNITS = {"s": 1, "m": 60, "h": 3600}
MAX_WRITE = 1 << 19


class BlaxelStandIn(HttpCloudServer):
    key_variable = "BL_API_KEY"

    def reset(self):
        super().reset()
        self.programs = {}
        self.forgets_history = self.loses_answer = False

    def environment(self):
        return {"BL_API_KEY": KEY, "BL_WORKSPACE": "tests", "BL_REGION": "here", "BL_CLIENT_CREDENTIALS": ""}

    def prelude(self):
        """The SDK reads its key once, and no variable holds its address."""
        return (
            "from ferrule import BlaxelExecutor\n"
            "from blaxel.core import client, settings\n"
            "from blaxel.core.authentication import auth\n"
            f"settings.auth = auth('prod', {self.url!r})\n"
            f"client.with_base_url({self.url!r}), client.with_auth(settings.auth)"
        )

    def answer(self, request):
        parts = request.path.partition("?")[0].split("/")[1:]
        try:
            self.check_key((request.headers["X-Blaxel-Authorization"] or "").removeprefix("Bearer "))
            if parts == ["sandboxes"]:
                return self.create_sandbox(request, json.loads(request.body))
        except Refused as refusal:
            status, code = REFUSALS[refusal.reason]
            return request.reply(status, {"code": code, "message": str(refusal), "status_code": status})
        if not (machine := self.find(parts[1])):
            return request.reply(404, {"code": 404, "error": "Sandbox not found"})
        if parts[0] == "in":
            return self.answer_in_sandbox(request, machine, parts[3:])
        if request.command == "PUT":
            self.apply(machine, json.loads(request.body))
        elif request.command == "DELETE":
            machine.delete()
        return request.reply(200, machine.state)

    def create_sandbox(self, request, body):
        machine = self.create(body, has_network=True, name=body["metadata"]["name"])
        self.apply(machine, body)
        if self.loses_answer:
            raise ConnectionAbortedError
        request.reply(200, machine.state)

    def apply(self, machine, body):
        machine.state = body | {"metadata": body["metadata"] | {"url": f"{self.url}/in/{machine.name}"}}
        network = body["spec"].get("network", {})
        allowed = network.get("proxy", {}).get("allowedDomains")
        is_filtered = allowed and "proxy" in network.get("firewall", {}).get("rulesets", [])
        machine.has_network = not is_filtered or {"pypi.org", "files.pythonhosted.org"} <= set(allowed)
        machine.allowed_hosts = allowed or []
        ttl = body["spec"]["runtime"].get("ttl")
        seconds = int(ttl[:-1]) * UNITS[ttl[-1]] if ttl else float("inf")
        assert seconds >= 300
        machine.deadlines.append(machine.created + seconds)

    def answer_in_sandbox(self, request, machine, parts):
        if not parts:
            return self.start(request, machine, json.loads(request.body))
        name, *action = parts
        program = self.programs[name]
        if action == ["logs", "stream"]:
            assert request.headers["Accept"] == "application/x-ndjson"
            lines = (json.dumps(record).encode() + b"\n" for record in self.records(program))
            return request.stream("application/x-ndjson", lines)
        if not action:
            return request.reply(200, state(name, program))
        if len(request.body) > MAX_WRITE:
            return request.reply(413, {"error": "body too large"})
        try:
            program.write(request.body)
        except BrokenPipeError:
            return request.reply(409, {"error": "stdin is closed"})
        return request.reply(200, {"message": "written"})

    def start(self, request, machine, body):
        if self.is_faulty:
            return request.reply(500, {"error": "cannot fork"})
        assert (body["stdin"], body["keepAlive"], body["timeout"]) == (True, True, 0)
        program = self.programs[body["name"]] = machine.start(["sh", "-c", body["command"]])
        return request.reply(200, state(body["name"], program))

    def records(self, program):
        """The history, then live output, with other records in the middle of its lines."""
        if self.forgets_history and program.machine.cuts:
            yield {"type": "truncated"}
        for chunk, as_text in zip(program.chunks(), cycle([True, True, False])):
            if not chunk:
                yield {"type": "keepalive"}
            elif as_text and chunk.isascii():
                yield {"type": "stdout", "data": chunk.decode()}
            else:
                yield {"type": "stdout", "data": b64encode(chunk).decode(), "encoding": "base64"}
                yield {"type": "stderr", "data": "noise\n"}


def state(name, program):
    texts = dict.fromkeys(["command", "completedAt", "logs", "startedAt", "stderr", "stdout", "workingDir"], "")
    status = {None: "running", 0: "completed"}.get(program.exit_code, "failed")
    return texts | {"name": name, "pid": "1", "status": status, "exitCode": program.exit_code or 0}

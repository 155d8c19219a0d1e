"""E2B's REST API and the process service of its sandboxes, on one port."""

import json
import struct
from base64 import b64decode, b64encode

from ferrule_conformance.cloud_server import KEY, HttpCloudServer, Refused

STATUSES = {"key": 401, "quota": 429, "image": 404}


def envelope(message, last=False):
    data = json.dumps(message).encode()
    return struct.pack(">BI", 2 if last else 0, len(data)) + data


class E2BStandIn(HttpCloudServer):
    key_variable = "E2B_API_KEY"

    def environment(self):
        return {"E2B_API_KEY": KEY, "E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_DEBUG": "false"}

    def answer(self, request):
        if request.path.startswith(("/process.Process/", "/health")):
            return self.answer_in_sandbox(request, self.find(request.headers["E2b-Sandbox-Id"]))
        try:
            self.check_key(request.headers["X-API-KEY"])
            return self.answer_api(request, json.loads(request.body or "{}"))
        except Refused as refusal:
            status = STATUSES[refusal.reason]
            return request.reply(status, {"code": status, "message": str(refusal)})

    def answer_api(self, request, body):
        if request.path == "/v2/sandboxes":
            machine = self.create(body, has_network=True)
            self.apply_rules(machine, body, body.get("network", {}))
            machine.live_for(body.get("timeout", 300))
            made = {
                "templateID": body["templateID"],
                "sandboxID": machine.name,
                "clientID": "c",
                "envdVersion": "0.6.0",
            }
            return request.reply(201, made)
        _, _, name, *action = request.path.split("/")
        if not (machine := self.find(name)):
            return request.reply(404, {"code": 404, "message": "sandbox not found"})
        match request.command, action:
            case "DELETE", []:
                machine.delete()
            case "POST", ["timeout"]:
                machine.live_for(body["timeout"])
            case "PUT", ["network"]:
                self.apply_rules(machine, body, body)
        return request.reply(204)

    def apply_rules(self, machine, body, rules):
        """They replace all earlier ones. What is allowed wins, and by itself closes nothing."""
        machine.has_network = body.get("allow_internet_access", True) and "0.0.0.0/0" not in rules.get("denyOut", [])
        machine.allowed_hosts = rules.get("allowOut", [])

    def answer_in_sandbox(self, request, machine):
        if not machine:
            return request.reply(502, {"code": "unavailable", "message": "The sandbox was not found"})
        if request.path == "/health":
            return request.reply(204)
        if request.path.endswith("/Start"):
            return request.stream("application/connect+json", self.run(request, machine))
        body = json.loads(request.body)
        try:
            machine.programs[body["process"]["pid"] - 1].write(b64decode(body["input"]["stdin"]))
        except BrokenPipeError:
            return request.reply(404, {"code": "not_found", "message": "process not found"})
        return request.reply(200, {})

    def run(self, request, machine):
        if self.is_faulty:
            yield envelope({"error": {"code": "internal", "message": "cannot fork"}}, last=True)
            return
        # Commands run in a login shell, whose profile may print.
        script = "printf 'Welcome!'; " + json.loads(request.body[5:])["process"]["args"][-1]
        program = machine.start(["sh", "-c", script])
        yield envelope({"event": {"start": {"pid": len(machine.programs)}}})
        for chunk in program.chunks():
            if not chunk and "Connect-Timeout-Ms" in request.headers:  # as if the wait had been a long one
                yield envelope({"error": {"code": "deadline_exceeded", "message": "timed out"}}, last=True)
                return
            yield envelope({"event": {"data": {"stdout": b64encode(chunk).decode()}} if chunk else {"keepalive": {}}})
        yield envelope({"event": {"end": {"exitCode": program.exit_code, "exited": True}}})
        yield envelope({}, last=True)

"""A stdio server of an older protocol version that starts a child and can die. Without the SDK it starts quickly."""

import json
import os
import subprocess
import sys

child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], stdin=subprocess.DEVNULL)
print("A banner that is not JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    match request.get("method"), request.get("params", {}).get("name"):
        case "initialize", _:
            identity = {"name": "frail", "version": "1"}
            answer = {
                "result": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": identity}
            }
        case "tools/list", _:
            answer = {
                "result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("state", "die")]}
            }
        case "tools/call", "state":
            state = {
                "pids": [os.getpid(), child.pid],
                "args": sys.argv[1:],
                "env": dict(os.environ),
                "cwd": os.getcwd(),
            }
            answer = {"result": {"content": [{"type": "text", "text": json.dumps(state)}]}}
        case "tools/call", "die":
            sys.exit(f"Out of memory; my key was {os.environ.get('API_KEY')}")
        case _:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)

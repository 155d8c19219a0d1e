"""schemathesis makes requests from the OpenAPI document, valid and not, and checks the responses against it."""

import subprocess
import sys

import pytest
from serve_helpers import QUIET, answer

from ferrule import ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, tool_call

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@tool(requires_approval=True)
def pay() -> None:
    """Pay."""


@pytest.mark.needs("PostgreSQL")
def test_schemathesis_finds_no_fault(serve, postgres_url, tmp_path):
    model = ScriptedModel(lambda seen: tool_call("pay") if seen[-1].text.endswith("pay") else answer(seen[-1].text))
    client = serve(ToolCallingAgent([pay], model, store=postgres_url, **QUIET))
    paused, finished = client.wait(client.start("pay")), client.wait(client.start("hello"))
    # Ids that exist take the requests past the 404. Deleting has none, or the others would lose theirs.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [[operations]]
        include-operation-id = "decide"
        parameters = {{ "path.run_id" = "{paused["run_id"]}" }}
        [[operations]]
        include-operation-id-regex = "get_run|follow_run|send_message|resume_run|fork_run|cancel_run|_file|_diff"
        parameters = {{ "path.run_id" = "{finished["run_id"]}" }}
    """)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.base_url}/openapi.json", "-H", "X-User: ann"]
    options = ["--checks", CHECKS, "--seed", "1", "--max-examples", "15", "--phases", "coverage,fuzzing"]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    assert {"Message", "RunState"} <= {
        each["type"] for each in client.events(finished["run_id"], finished["last_event"])
    }
    assert len(client.get("/runs?state=success").json()["runs"]) > 10

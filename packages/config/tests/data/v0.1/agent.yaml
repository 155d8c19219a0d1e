# A file of the first released format, with every key of a single agent. It must keep loading: never edit it.
$schema: agent.schema.json
type: code
name: analyst
description: Answers questions about sales.
model:
  name: openai
  model_id: small
  api_base: ${FIXTURE_URL}
  api_key: ${FIXTURE_KEY}
  temperature: 0.25
  max_tokens: 500
  seed: 7
executor:
  name: local
  timeout_seconds: 90
  memory_mb: 2048
  folder: .
  read: [team.yaml]
  write: []
  network: false
  require_confinement: false
  env: {REGION: north, YEAR: 2025}
instructions: |
  Answer in ${FIXTURE_LANGUAGE:-English}.

  Write prices as $${amount}: "€5" → 5 🙂
max_steps: 6
imports: [csv, json]
tools:
  - user_input
  - {name: "fixture_parts:Price", currency: EUR, requires_approval: "fixture_parts:is_large"}
add_base_tools: false
mcp_servers:
  sums:
    command: ${FIXTURE_PYTHON}
    args: [fixture_server.py]
    env: {OFFSET: 100}
    cwd: .
  later:
    url: http://localhost:1/mcp
    headers: {Authorization: "Bearer ${FIXTURE_KEY}"}
    disabled: true
managed_agents:
  - type: tool_calling
    name: checker
    description: Checks sums.
    max_tool_threads: 2
    provide_run_summary: true
plugins:
  - {name: "fixture_parts:Shout", suffix: "!"}
store: sqlite:///runs.db
budget: {tokens: 100_000, cost: 0.5, seconds: 600}
planning_interval: 5
context_tokens: 50000
context_strategy: window
review_code: true
approver: fixture_parts:approve
final_answer_checks: [fixture_parts:is_given]
step_callbacks: [fixture_parts:note]
prompt_templates:
  managed_agent: {task: "Do this: {{ task }}"}
stream_outputs: false
verbosity_level: -1
return_full_result: true
max_print_outputs_length: 1000
use_structured_outputs_internally: false
code_block_tags: [<code>, </code>]

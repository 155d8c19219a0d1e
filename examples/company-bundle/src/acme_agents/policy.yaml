# ferrule-models-openai is left out, so only the gateway uses it and `openai:...` is not on offer.
plugins:
  - acme-agents
  - ferrule-cli
  - ferrule-executor-local
  - ferrule-plugins
  - ferrule-store-sql
models: ["acme:general", "acme:fast"]
executors: [local]
tools: [find_order, refund]
required_plugins: [audit, approval]
require_confinement: true
executor_options:
  network: false
budget:
  tokens: 200000
  seconds: 900

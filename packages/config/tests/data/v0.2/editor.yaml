workspace: project
output_dir: made
checkpoints: false
verbosity_level: -1
executor:
  name: local
  packages: []
managed_agents:
  - name: helper
    description: Helps.
    executor: {name: local, packages: ["tabulate>=0.9,<1"]}

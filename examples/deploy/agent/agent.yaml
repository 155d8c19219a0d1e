name: analyst
instructions: Answer from the attached files. Save tables and charts as files.
# Users share the container, so no code runs unless the kernel confines it.
executor: {name: local, require_confinement: true, memory_mb: 1024}
tools: [ask_user]
max_steps: 12
budget: {tokens: 500000}

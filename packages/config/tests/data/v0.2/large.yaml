model: openai:large
action_format: native
max_tool_threads: 4
verbosity_level: -1
skills: [skills]
plugins:
  - {name: tool_search, keep: [llm]}
tools:
  - ask_user
  - name: llm
    model: {name: "openai:small", temperature: 0}
    max_calls: 3

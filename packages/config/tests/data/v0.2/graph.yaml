type: graph
state: graph_parts:State
input: text
output: summary
model: openai:small
verbosity_level: -1
nodes:
  count: graph_parts:count
  shorten:
    run: {type: tool_calling, name: writer}
    task: "Shorten this: {text}"
    update: graph_parts:keep_summary
    retry: 1
edges:
  - {from: START, to: count}
  - {from: count, route: "graph_parts:is_long", to: {long: shorten, short: END}}
  - {from: shorten, to: END}

# A file of the first released format, with every key of a team. It must keep loading: never edit it.
type: pipeline
model: openai:small
verbosity_level: -1
members:
  - type: router
    rule: fixture_parts:first_word
    routes:
      split: fixture_parts:words
      ask: &asker {type: tool_calling, name: asker}
    default: split
  - type: fan_out
    member: fixture_parts:capitals
    merge: fixture_parts:joined
    limit: 2
    on_error: raise
  - type: repeat
    member: {<<: *asker, name: writer, options: {max_steps: 3}}
    until: fixture_parts:is_given
    on_limit: raise

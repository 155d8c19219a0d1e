system_prompt: |-
  You solve tasks by calling tools. Each reply makes one call, or several that do not depend on each other, and you are then shown the results. When you have the answer, call final_answer.

  If you cannot make native tool calls, write each call as JSON:
  {"name": "final_answer", "arguments": {"answer": "..."}}

  To pass a variable or a stored result, give its name as the argument. Never write a result that you have not been shown.

  Tools:
  {%- for tool in tools.values() | list + managed_agents.values() | list %}
  - {{ tool.to_tool_calling_prompt() }}
  {%- endfor %}
  {%- if custom_instructions %}

  {{ custom_instructions }}
  {%- endif %}
planning:
  initial_plan: |-
    Plan how to solve the task below. Do not start on it, and write no code or tool calls.

    Task: {{ task }}

    You will be able to use:
    {%- for helper in tools.values() | list + managed_agents.values() | list %}
    - {{ helper.name }}: {{ helper.description }}
    {%- endfor %}

    Write two sections.
    Facts: what the task gives, what must be looked up and where, and what must be worked out.
    Plan: a few numbered steps that end with the answer.
  update_plan_pre_messages: |-
    You are reviewing work in progress on this task: {{ task }}

    The actions so far and their results follow.
  update_plan_post_messages: |-
    Plan the rest of the work. Steps left: {{ remaining_steps }}. Write no code or tool calls.

    You can use:
    {%- for helper in tools.values() | list + managed_agents.values() | list %}
    - {{ helper.name }}: {{ helper.description }}
    {%- endfor %}

    Write two sections.
    Facts: what is now known, what failed, and what is still missing.
    Plan: a few numbered steps from here to the answer. Leave out what is already done.
managed_agent:
  task: |-
    {{ task }}

    You are {{ name }}, and another agent asked this of you. It sees only your final answer, so put in it everything
    that you found, and say so if you could not finish.
  report: |-
    {{ name }} answered:
    {{ final_answer }}
final_answer:
  pre_messages: You answer a task from the work that was done on it. No more code
    or tools can run, so use plain words.
  post_messages: |-
    {{ task }}

    From what you have found so far, what is your best answer? Give it in words, without code.

"""What a config file may hold. The reader follows this same schema, so editors and Ferrule agree.

Two marks of Ferrule's own guide the reader: `x-location` says how a value is made relative to the file, and `x-named`
marks a name that may instead be a mapping of `name` and options.
"""

from copy import deepcopy
from typing import Any

Schema = dict[str, Any]

VARIABLE_PATTERN = r"\$\{[A-Za-z_]"


def _text(description: str, location: str | None = None) -> Schema:
    return {"description": description, "type": "string", **({"x-location": location} if location else {})}


def _scalar(kind: str, description: str, **limits: float) -> Schema:
    """A number or boolean, or text that takes it from a variable."""
    return {"description": description, "type": [kind, "string"], "pattern": VARIABLE_PATTERN, **limits}


def _flag(description: str) -> Schema:
    return _scalar("boolean", description)


def _count(description: str, minimum: int = 1) -> Schema:
    return _scalar("integer", description, minimum=minimum)


def _amount(description: str) -> Schema:
    return _scalar("number", description, exclusiveMinimum=0)


def _list(description: str, items: Schema) -> Schema:
    return {"description": description, "type": "array", "items": items}


def _texts(description: str, location: str | None = None) -> Schema:
    one = _text(description, location)
    return {"description": description, "anyOf": [one, _list(description, one)]}


def _mapping(description: str, values: Schema) -> Schema:
    return {"description": description, "type": "object", "additionalProperties": values}


def _record(description: str, /, **properties: Schema) -> Schema:
    return {"description": description, "type": "object", "properties": properties, "additionalProperties": False}


def _function(description: str) -> Schema:
    return _text(f'{description}, as "module:function".', "reference")


def _named(description: str, location: str | None = None, **options: Schema) -> Schema:
    name = _text(description, location)
    return {
        "description": f"{description} Or a mapping of `name` and options.",
        "type": ["string", "object"],
        "properties": {"name": name, "type": name | {"description": "Another word for `name`."}, **options},
        "if": {"not": {"required": ["type"]}},
        "then": {"required": ["name"]},
        "x-named": True,
    }


_TEXT: Schema = {"type": "string"}
_TEXTS_BY_NAME: Schema = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
_PATH = _text("A path, relative to this file.", "path")
_AGENT: Schema = {"$ref": "#"}
_MEMBER: Schema = {"anyOf": [_function("A function"), _AGENT]}

MODEL = _named(
    'A registered model, such as "openai:gpt-6.2-sol" or "local".',
    "model",
    model_id=_text("The model's id, if the name does not hold it.", "model"),
    api_base=_text("The server's address."),
    api_key=_text("The key. Take it from a variable: ${NAME}."),
    temperature=_scalar("number", "The sampling temperature.", minimum=0),
    max_tokens=_count("The most tokens in one reply."),
)
_EXECUTOR = _named(
    'Where code runs, such as "local" or "docker".',
    timeout_seconds=_amount("The time that one block may take."),
    memory_mb=_count("The memory that code may use."),
    packages=_list("pip requirements to install for the code.", _TEXT),
    folder=_text("A directory whose files code reads by their relative paths.", "path"),
    read=_list("What code may read.", _PATH),
    write=_list("What code may write.", _PATH),
    files=_list("What is copied into a container or a cloud sandbox.", _PATH),
    network={"anyOf": [_flag("Whether code may use the network."), _list("The only hosts that it may reach.", _TEXT)]},
    require_confinement=_flag("Refuse to run where the kernel cannot confine the code."),
    env={"description": "Environment variables for the code.", **_TEXTS_BY_NAME},
)
_TOOL = _named(
    'A registered tool, or your own as "module:attribute".',
    "reference",
    requires_approval={"anyOf": [_flag("Ask before each call."), _function("Ask when this is true of the arguments")]},
)
_OAUTH = _record(
    "How to sign in with OAuth.",
    client_id=_text("That of a client which you have registered."),
    client_secret=_text("Its secret. Take it from a variable: ${NAME}."),
    issuer=_text("The authorization server that the client is registered with."),
    scopes=_texts("What to ask for."),
    redirect_uri=_text("The loopback address to which the browser returns."),
    callback_port=_count("The port of that address, if only the port matters.", minimum=0),
    grant=_text('"authorization_code" (the default) or "client_credentials".'),
    browser=_flag("Open a browser to sign in."),
    token_dir=_text("Where tokens are kept.", "path"),
)
SERVER: Schema = {
    "type": "object",
    "properties": {
        "command": _text("The program that serves on its standard streams."),
        "args": _list("Its arguments.", _TEXT),
        "env": {"description": "Its environment variables.", **_TEXTS_BY_NAME},
        "cwd": _text("Its working directory; by default, that of this file.", "path"),
        "url": _text("The address of a server that is already running."),
        "headers": {"description": "Sent with each request.", **_TEXTS_BY_NAME},
        "oauth": {"anyOf": [_flag("Sign in with OAuth."), _OAUTH]},
        "protocol": _text('"auto" (the default), or "legacy" for a server that needs the older handshake.'),
        "trust_hints": _flag("Believe what the server says of its tools: that one is read-only, or idempotent."),
        "use_instructions": _flag("Add the server's instructions to the prompt. On by default."),
        "use_resources": _flag("Let the model read the server's resources. On by default."),
        "use_new_tools": _flag("Follow changes to the server's list of tools. On by default."),
        "use_elicitation": _flag("Pass the server's questions on to the user. On by default."),
    },
}
SERVERS = _mapping("MCP servers by name, as under `mcpServers`.", SERVER)

NODE = _record(
    "A node with options.",
    run={"description": "What the node does.", **_MEMBER},
    task=_text('An agent\'s task: a template over the state, or "module:function".', "reference or text"),
    update=_text('The key of the state that gets its answer, or "module:function".', "reference or text"),
    pause_before=_flag("Ask for approval before it runs."),
    defer=_flag("Wait until no other node is due."),
    retry=_count("How often it is tried again after a failure.", minimum=0),
    handoffs=_list("The nodes to which its agent may hand over.", _TEXT),
    destinations=_list("The nodes that it may send to.", _TEXT),
) | {"required": ["run"]}
_EDGE = _record(
    "An edge. START and END name the graph's two ends.",
    **{"from": _texts("A node, or several that must all have finished.")},
    to={"anyOf": [*_texts("The next nodes.")["anyOf"], _mapping("The next node for each label of `route`.", _TEXT)]},
    route=_function("Chooses the next node"),
)

AGENT: Schema = _record(
    "An agent or a team.",
    **{"$schema": _text("The address of this schema, for editors.")},
    type=_text("code (the default), tool_calling, pipeline, fan_out, router, repeat, vote, graph, or a plugin's kind."),
    name=_text("What a manager calls this agent."),
    description=_text("What this agent is good at, for a manager or a router."),
    model=MODEL,
    executor=_EXECUTOR,
    workspace=_text("A directory that the code gets a private copy of. Its changes come back as a diff.", "path"),
    output_dir=_text("Where the files that the code makes are saved.", "path"),
    checkpoints=_flag("Whether a stored run keeps its files and variables. Without them it is resumed by replay."),
    instructions=_text("Added to the system prompt."),
    max_steps=_count("After this many steps the model is asked for its best answer.", minimum=0),
    imports=_list("Code may import only these and the basic ones. By default, confined code imports anything.", _TEXT),
    tools=_list("What the agent may call.", _TOOL),
    skills=_texts("A directory that is an Agent Skill, or holds some.", "path"),
    add_base_tools=_flag("Add web search and page visits."),
    mcp_servers={"anyOf": [_text("A file that holds `mcpServers`.", "path"), SERVERS]},
    managed_agents=_list("Sub-agents, each with a name and a description.", _AGENT),
    plugins=_list("Plugins whose hooks run.", _named('An installed plugin, or "module:attribute".', "reference")),
    store=_text('Where runs are stored, such as "sqlite:///runs.db".', "store"),
    budget=_record(
        "Limits on each run and its sub-agents together.",
        tokens=_count("Tokens in and out."),
        cost=_amount("US dollars."),
        seconds=_amount("Time, apart from that spent paused."),
    ),
    planning_interval=_count("Plan before the first step, and again after this many."),
    context_tokens=_count("The most that any request may hold."),
    context_strategy=_text('"trim", "window", "summary", a plugin\'s, or "module:function".', "reference"),
    review_code=_flag("Each block of code needs approval."),
    approver=_function("Decides on actions that need approval"),
    final_answer_checks=_list("An answer must pass all of these.", _function("A check")),
    step_callbacks=_list("Called with each finished step.", _function("A callback")),
    prompt_templates=_mapping("Templates in place of the defaults.", {"anyOf": [_TEXT, _mapping("Parts.", _TEXT)]}),
    stream_outputs=_flag("Emit the model's tokens as they come."),
    verbosity_level=_scalar("integer", "-1 is silent, 0 errors, 1 steps, 2 everything.", minimum=-1, maximum=2),
    return_full_result=_flag("Return a RunResult instead of the answer."),
    provide_run_summary=_flag("As a sub-agent, report the steps along with the answer."),
    max_print_outputs_length=_count("How many characters of a block's prints the model sees."),
    action_format=_text('code: "native" for code as a tool call, or "text". By default the model chooses.'),
    use_structured_outputs_internally=_flag("Have the model reply with JSON that holds the code."),
    code_block_tags={"anyOf": [_text('"markdown".'), _list("An opening and a closing tag.", _TEXT)]},
    max_tool_threads=_count("How many tool calls run at once. In code, it lets any tool's calls overlap."),
    members=_list("pipeline and fan_out: the members, in order.", _MEMBER),
    member={"description": "fan_out: works on each item of a list. repeat and vote: makes each attempt.", **_MEMBER},
    merge={"description": "fan_out: is given the list of results.", **_MEMBER},
    on_error=_text('fan_out: "raise" when a branch fails, or "keep" its Failure among the results.'),
    limit=_count("fan_out and vote: how many run at once. repeat: how many attempts are made."),
    on_limit=_text('repeat: "keep" the last attempt when none is accepted, or "raise".'),
    routes={"anyOf": [_mapping("router: the members, by label.", _MEMBER), _list("Labelled by name.", _MEMBER)]},
    rule={"description": "router: gives the label of a route.", **_MEMBER},
    default={"description": "router: a label or a member, for what no route takes.", **_MEMBER},
    until={"description": "repeat: gives true to accept an attempt, or else feedback.", **_MEMBER},
    samples=_count("vote: the most samples that are taken."),
    key=_text('vote: a "module:function" that makes of an answer what is compared.', "reference"),
    state=_text('graph: the class of its state, as "module:Class".', "reference"),
    input=_text("graph: the key of the state that gets the task."),
    output=_text("graph: the key of the state that is the answer."),
    nodes=_mapping("graph: the nodes, by name.", {"anyOf": [_function("A function"), NODE, _AGENT]}),
    edges=_list("graph: the edges.", _EDGE),
    options=_mapping("Other constructor arguments, for a plugin's kind of agent.", {}),
)


def json_schema() -> Schema:
    """The JSON Schema of a config file, for editors."""
    return deepcopy({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Ferrule agent", **AGENT})

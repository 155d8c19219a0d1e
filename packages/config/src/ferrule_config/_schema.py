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
    """A number or truth value, or text that takes it from a variable."""
    return {"description": description, "type": [kind, "string"], "pattern": VARIABLE_PATTERN, **limits}


def _flag(description: str) -> Schema:
    return _scalar("boolean", description)


def _count(description: str, minimum: int = 1) -> Schema:
    return _scalar("integer", description, minimum=minimum)


def _amount(description: str) -> Schema:
    return _scalar("number", description, exclusiveMinimum=0)


def _list(description: str, items: Schema) -> Schema:
    return {"description": description, "type": "array", "items": items}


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
    'A registered model, such as "openai:gpt-5" or "local".',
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
    folder=_text("A folder whose files code reads by their relative paths.", "path"),
    read=_list("What code may read.", _PATH),
    write=_list("What code may write.", _PATH),
    files=_list("What is copied into a container or a cloud sandbox.", _PATH),
    network=_flag("Whether code may use the network."),
    require_confinement=_flag("Refuse to run where the kernel cannot confine the code."),
    env={"description": "Environment variables for the code.", **_TEXTS_BY_NAME},
)
_TOOL = _named(
    'A registered tool, or your own as "module:attribute".',
    "reference",
    requires_approval={"anyOf": [_flag("Ask before each call."), _function("Ask when this is true of the arguments")]},
)
SERVER: Schema = {
    "type": "object",
    "properties": {
        "command": _text("The program that serves on its standard streams."),
        "args": _list("Its arguments.", _TEXT),
        "env": {"description": "Its environment variables.", **_TEXTS_BY_NAME},
        "cwd": _text("Its working folder; by default, that of this file.", "path"),
        "url": _text("The address of a server that is already running."),
        "headers": {"description": "Sent with each request.", **_TEXTS_BY_NAME},
    },
}
SERVERS = _mapping("MCP servers by name, as under `mcpServers`.", SERVER)

AGENT: Schema = _record(
    "An agent or a team.",
    **{"$schema": _text("The address of this schema, for editors.")},
    type=_text("code (the default), tool_calling, pipeline, fan_out, router, repeat, vote, or a plugin's kind."),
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
    add_base_tools=_flag("Add web search and page visits."),
    mcp_servers={"anyOf": [_text("A file that holds `mcpServers`.", "path"), SERVERS]},
    managed_agents=_list("Helpers, each with a name and a description.", _AGENT),
    plugins=_list("Plugins whose hooks run.", _named('An installed plugin, or "module:attribute".', "reference")),
    store=_text('Where runs are stored, such as "sqlite:///runs.db".', "store"),
    budget=_record(
        "Limits on each run and its helpers together.",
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
    provide_run_summary=_flag("As a helper, report the steps along with the answer."),
    max_print_outputs_length=_count("How many characters of a block's prints the model sees."),
    use_structured_outputs_internally=_flag("Have the model reply with JSON that holds the code."),
    code_block_tags={"anyOf": [_text('"markdown".'), _list("An opening and a closing tag.", _TEXT)]},
    max_tool_threads=_count("tool_calling: how many calls run at once."),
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
    options=_mapping("Other constructor arguments, for a plugin's kind of agent.", {}),
)


def json_schema() -> Schema:
    """The JSON Schema of a config file, for editors."""
    return deepcopy({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Ferrule agent", **AGENT})

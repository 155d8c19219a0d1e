"""Schemas as servers really send them, and results whose text is only a summary."""

import json
import random
from base64 import b64encode

import pytest
from jsonschema import Draft202012Validator
from mcp import types
from mcp_servers import agent_of, listing, on_loopback, png
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from ferrule import CodeAgent, MCPClient
from ferrule_tools_mcp import MCPCallError, MCPTool
from ferrule_tools_mcp._repair import repaired

ANY_LIST = {"type": "array", "items": {}}
ANY_DICT = {"type": "object", "properties": {}, "additionalProperties": True}
NUMBER, TEXT = {"type": "number"}, {"type": "string"}


def described(pattern):
    return {"type": "string", "pattern": pattern}, {**TEXT, "description": f"Must match the pattern {pattern}"}


REPAIRS = [
    ({"type": "array"}, ANY_LIST),
    ({"type": ["array", "null"], "items": True}, {"type": ["array", "null"], "items": {}}),
    ({"type": "array", "items": {"type": "array"}}, {"type": "array", "items": ANY_LIST}),
    ({"oneOf": [{"type": "array"}, {"type": "object"}]}, {"anyOf": [ANY_LIST, ANY_DICT]}),
    ({"type": "object", "additionalProperties": {"type": "array"}}, {**ANY_DICT, "additionalProperties": ANY_LIST}),
    (
        {"type": "array", "items": [NUMBER, NUMBER], "additionalItems": False},
        {"type": "array", "prefixItems": [NUMBER, NUMBER], "items": NUMBER, "maxItems": 2},
    ),
    ({"type": "array", "prefixItems": [TEXT]}, {"type": "array", "prefixItems": [TEXT], "items": {}}),
    ({"type": "object", "properties": [], "required": None}, ANY_DICT),
    ({"type": "string", "required": False}, TEXT),
    (
        {"properties": {"type": True, "no": False}, "required": ["type", "type", "b"]},
        {"type": "object", "properties": {"type": {}, "b": {}}, "required": ["type", "b"]},
    ),
    ({"type": "any", "nullable": True}, {}),
    ({"type": ["STRING", "int", "string[]"]}, {"type": ["string", "integer", "array"], "items": {}}),
    ({**NUMBER, "minimum": 0, "exclusiveMinimum": True, "exclusiveMaximum": False}, {**NUMBER, "exclusiveMinimum": 0}),
    ({**TEXT, "enum": [], "description": None, "maxLength": "9", "examples": "a", "x-order": 1, "$id": "#a"}, TEXT),
    ({"const": "a"}, {**TEXT, "enum": ["a"]}),
    ({"enum": ["a", "a", None]}, {"type": ["string", "null"], "enum": ["a", None]}),
    described(r"^[\p{L} ]+$"),
    described(r"^(?!\.)\w+"),
    described(r"^[a[\]]+$"),
    described("("),
    ({**TEXT, "pattern": r"^(?:\d+\.[a-z\]])$"},) * 2,
    ({**ANY_DICT, "default": {"type": "array"}},) * 2,
]


def tool_of(schema, result=None, structured_output=False):
    def send(name, arguments):
        return result or types.CallToolResult(content=[], structured_content=arguments)

    return MCPTool("t", types.Tool(name="t", input_schema=schema), send, structured_output)


@pytest.mark.parametrize(("given", "shown"), REPAIRS)
def test_repairs(given, shown):
    tool = tool_of({"type": "object", "properties": {"x": given}})
    assert tool.parameters["properties"]["x"] == shown
    assert tool.definition.input_schema["properties"]["x"] == given
    assert tool.to_code_prompt().startswith("def t(x: ")


def test_a_repair_does_not_change_what_a_call_may_pass():
    properties = {"a": {"type": "int"}, "b": {"const": 1}, "c": {"items": TEXT}, "d": {"type": "array"}}
    tool = tool_of({"type": "object", "properties": properties}, structured_output=True)
    assert tool(a="1", b=1.0, c="x", d=[1, "x", {}]) == {"a": "1", "b": 1.0, "c": "x", "d": [1, "x", {}]}
    with pytest.raises(TypeError, match="d must be list"):
        tool(d="x")


def test_alternatives_at_the_root_are_all_allowed():
    tool = tool_of({"type": "object", "oneOf": [{"properties": {"do": {"enum": [each]}}} for each in "ab"]}, None, True)
    assert tool.parameters["properties"]["do"] == {"anyOf": [{**TEXT, "enum": ["a"]}, {**TEXT, "enum": ["b"]}]}
    assert tool(do="b") == {"do": "b"}


def test_any_schema_becomes_a_valid_one_and_a_valid_one_loses_no_value():
    chance = random.Random(5)
    values = [None, True, 0, 1.5, "a", "", [], ["a"], [1, "a"], {}, {"a": 1}, {"a": [], "b": "a"}]
    kinds = ["array", "object", "string", "number", ["array", "object"], "any"]

    def schema(depth):
        def inner():
            return schema(depth - 1) if depth else chance.choice([True, False, {}])

        makers = {
            **dict.fromkeys(["items", "additionalProperties", "not"], inner),
            **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner(), inner()]),
            **dict.fromkeys(["properties", "patternProperties"], lambda: {"a": inner()}),
            **dict.fromkeys(["minimum", "exclusiveMinimum", "maxItems"], lambda: 2),
            **dict.fromkeys(["required", "enum"], lambda: ["a"]),
        }
        keys = chance.sample(sorted(makers), 3)
        return {"type": chance.choice(kinds)} | {
            key: makers[key]() if chance.random() < 0.9 else chance.choice(values) for key in keys
        }

    is_schema, compared = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid, 0
    for _ in range(200):
        given = schema(1)
        tool = tool_of({"type": "object", "properties": {"x": given}})
        assert is_schema(tool.parameters), given
        assert tool.to_code_prompt()
        if is_schema(given):
            for value in filter(Draft202012Validator(given).is_valid, values):
                assert Draft202012Validator(repaired(given)).is_valid(value), (given, value)
                compared += 1
    assert compared > 30


def test_a_malformed_root_does_not_cost_the_list():
    schemas = [
        {},
        {"properties": [], "required": None},
        {"type": "object", "properties": {"a": "string"}, "required": True},
    ]

    async def answer(request):
        message = await request.json()
        info = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
        }
        tools = [{"name": f"t{number}", "inputSchema": each} for number, each in enumerate(schemas)]
        result = {"tools": tools} if message["method"] == "tools/list" else info
        return JSONResponse({"jsonrpc": "2.0", "id": message.get("id"), "result": result})

    app = Starlette(routes=[Route("/mcp", answer, methods=["POST"])])
    with on_loopback(app) as url, MCPClient(url) as tools:
        assert [tool.parameters["properties"] for tool in tools] == [{}, {}, {"a": TEXT}]


def test_a_parameter_that_has_since_moved_to_a_header():
    page = {"find": {"properties": {"region": dict(TEXT)}}}
    with on_loopback(listing(page).streamable_http_app()) as url, MCPClient(url, structured_output=True) as (find,):
        page["find"]["properties"]["region"]["x-mcp-header"] = "Region"
        assert find("north") == {"listing": ["find", {"region": "north"}]}


def result_of(texts, data, **more):
    blocks = [types.TextContent(text=each) if isinstance(each, str) else each for each in texts]
    return types.CallToolResult(content=blocks, structured_content=data, **more)


@pytest.mark.parametrize(
    ("texts", "data", "text"),
    [
        (["Found 2."], {"ids": [1, 2]}, 'Found 2.\n{"ids": [1, 2]}'),
        ([], {"ids": ["é"]}, '{"ids": ["é"]}'),
        (['{"ok": true}'], {"ids": [1]}, '{"ok": true, "ids": [1]}'),
        (['{\n "a": 1\n}'], {"a": 1}, '{\n "a": 1\n}'),
        (["Done.", '{"a": 1, "b": 2}'], {"a": 1, "b": 2}, 'Done.\n{"a": 1, "b": 2}'),
        (["[1]"], {"items": [1], "total": 1}, "[1]"),
        (["007"], {"result": "007"}, "007"),
        (["1", "2"], {"result": ["1", 2]}, "1\n2"),
        (["a"], {"content": [{"type": "text", "text": "a"}]}, "a"),
        (["Done."], {}, "Done."),
    ],
)
def test_structured_content_follows_a_summary_and_is_not_said_twice(texts, data, text):
    assert tool_of({}, result_of(texts, data))() == text


def test_nor_is_it_lost_beside_an_image_or_an_error():
    image = types.ImageContent(data=b64encode(png("red")).decode(), mime_type="image/png")
    assert tool_of({}, result_of([image], {"peak": 7}))()[1] == '{"peak": 7}'
    assert tool_of({}, result_of([image], {"peak": 7}), True)()[1] == {"peak": 7}
    assert tool_of({}, result_of([image], {"data": image.data}))().size == (2, 2)
    with pytest.raises(MCPCallError, match=r'Refused\.\n{"retry": 30}'):
        tool_of({}, result_of(["Refused."], {"retry": 30}, is_error=True))()


def test_code_sees_the_data_behind_a_summary():
    server = listing({"find": {}}, result=result_of(["Found 1."], {"ids": [41]}))
    with (
        on_loopback(server.streamable_http_app()) as url,
        MCPClient(url) as tools,
        agent_of(CodeAgent, tools, ("find", {})) as agent,
    ):
        assert f"Found 1.\n{json.dumps({'ids': [41]})}" in agent.run("Find.")

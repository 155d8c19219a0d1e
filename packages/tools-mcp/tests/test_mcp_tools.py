"""Awkward tools, from Python and from an agent's code."""

import asyncio
import datetime
import keyword
import random
from base64 import b64encode
from contextlib import ExitStack

import pytest
from mcp import types
from mcp_servers import awkward, listing, on_loopback, png

from ferrule import CodeAgent, MCPClient, ToolCallingAgent
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_tools_mcp import MCPCallError
from ferrule_tools_mcp._names import python_names
from ferrule_tools_mcp._schemas import self_contained


@pytest.fixture(scope="module")
def url():
    with on_loopback(awkward().streamable_http_app()) as address:
        yield address


@pytest.fixture(scope="module")
def tools(url):
    with MCPClient(url, structured_output=True) as made:
        yield {tool.name: tool for tool in made}


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def to(*servers, structured_output=True):
            urls = [stack.enter_context(on_loopback(server.streamable_http_app())) for server in servers]
            return {tool.name: tool for tool in stack.enter_context(MCPClient(urls, None, structured_output))}

        yield to


def test_structured_results_are_python_values(tools):
    results = [tools[name]() for name in ("files_list", "digits", "judge", "nothing")]
    assert results == [["a", "b"], "007", {"result": "guilty"}, None]
    assert tools["add_up"](2) == 3
    assert tools["add_up"].signature() == "add_up(a: int, b: int = ...) -> int"


def test_otherwise_results_are_text(url):
    with MCPClient(url) as made:
        tools = {tool.name: tool for tool in made}
        assert (tools["add_up"](a=1, b=2), tools["files_list"]()) == ("3", "a\nb")


def test_optional_and_any_of_parameters(tools):
    call = tools["import_"]
    assert [call(), call(1), call("1", "y"), call(None), call(mode=None)] == [
        "'unset' x",
        "1 x",
        "'1' y",
        "None x",
        "'unset' x",
    ]
    with pytest.raises(TypeError, match="mode"):
        call(mode="z")


def test_references_are_spelled_out(tools):
    assert tools["move"].parameters["properties"]["point"]["required"] == ["x"]
    assert "$ref" not in str(tools["move"].parameters) + str(tools["total"].parameters)
    assert tools["move"]({"x": 1}, by={"x": 5}) == {"x": 6, "y": 0}
    assert tools["total"]({"value": 1, "children": [{"value": 2, "children": [{"value": 4}]}]}) == 7


def test_references_that_multiply_stay_small():
    layers = {f"L{n}": {"properties": {key: {"$ref": f"#/$defs/L{n + 1}"} for key in "abcdef"}} for n in range(30)}
    assert len(str(self_contained({"$ref": "#/$defs/L0", "$defs": layers}))) < 50_000


def test_images_and_several_blocks(tools):
    assert tools["picture"]().getpixel((0, 0)) == (255, 0, 0)
    before, image, after = tools["report"]()
    assert (before, image.getpixel((0, 0)), after) == ("Before", (0, 0, 255), "After")


def test_other_kinds_of_block(connect):
    blob = types.BlobResourceContents(uri="file:///a.bin", blob=b64encode(b"\0\1").decode())
    blocks = [
        types.ResourceLink(name="Notes", uri="file:///notes.txt"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="file:///b", text="inline")),
        types.EmbeddedResource(resource=blob),
        types.ImageContent(data=b64encode(png("red")[:20]).decode(), mime_type="image/png"),
    ]
    assert connect(listing({"get": {}}, result=types.CallToolResult(content=blocks)))["get"]() == [
        "[Notes](file:///notes.txt)",
        "inline",
        b"\0\1",
        "[The server sent image/png that cannot be read.]",
    ]


def test_code_uses_them(tools):
    source = """
try:
    fail()
except Exception as error:
    reason = str(error)
moved = move(point={"x": 1})
final_answer([add_up(1, 2) + 1, files_list()[1], import_(value=3), moved["x"], picture().size, reason])"""
    with CodeAgent(tools.values(), ScriptedModel([code(source)]), verbosity_level=-1) as agent:
        *values, reason = agent.run("Use them.")
    assert values == [4, "b", "3 x", 2, (2, 2)]
    assert "The ledger is locked." in reason


def test_the_model_sees_errors_and_images(tools):
    model = ScriptedModel([tool_call("fail"), tool_call("report"), tool_call("final_answer", answer="done")])
    asyncio.run(ToolCallingAgent(tools.values(), model, verbosity_level=-1).arun("Try."))
    assert "The ledger is locked." in model.requests[1].messages[-1].text
    assert [part["type"] for message in model.requests[2].messages for part in message.parts].count("image") == 1
    with pytest.raises(MCPCallError, match="The ledger is locked"):
        tools["fail"]()


def test_pages_and_clashing_names(connect):
    first = listing({"a-b": {}, "search": {}}, {}, {"a_b": {}, "final_answer": {}, "2fa": {}}, name="one")
    tools = connect(first, listing({"search": {}}, name="two"))
    assert {name: tool() for name, tool in tools.items()} == {
        "a_b_2": {"one": ["a-b", {}]},
        "one_search": {"one": ["search", {}]},
        "a_b": {"one": ["a_b", {}]},
        "final_answer_": {"one": ["final_answer", {}]},
        "_2fa": {"one": ["2fa", {}]},
        "two_search": {"two": ["search", {}]},
    }


def test_parameters_go_back_under_their_own_names(connect):
    properties = {"max-count": {"type": "integer"}, "self": True, "from": {"type": "string"}, "when": {}}
    send = connect(listing({"send": {"properties": properties, "required": ["from"]}}))["send"]
    assert send("me", max_count=2, self_=(1, 2), when=datetime.date(2020, 1, 2)) == {
        "listing": ["send", {"from": "me", "max-count": 2, "self": [1, 2], "when": "2020-01-02"}]
    }


def test_any_names_become_distinct_python_names():
    chance = random.Random(3)
    pieces = ["a", "_", "-", ".", "2", "é", "名", " ", "class", "None", "x" * 40]
    for _ in range(200):
        names = python_names(["".join(chance.choices(pieces, k=chance.randrange(4))) for _ in range(12)])
        assert len(set(names)) == 12
        assert all(name.isidentifier() and not keyword.iskeyword(name) and len(name) <= 64 for name in names)

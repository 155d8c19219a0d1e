import json

import pytest

from ferrule import MCPClient
from ferrule.errors import ConfigurationError
from ferrule_tools_mcp._settings import read_servers

CLEAN = json.dumps({"mcpServers": {"café": {"command": "run", "args": ["http://x/*,]"]}}}, indent=1, ensure_ascii=False)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"// mine\n/* and\nmore */{CLEAN}".replace('"\n   ]', '", // last\n   ],').encode(),
        CLEAN.replace("mcpServers", "servers").encode(),
    ],
    ids=["clean", "windows", "utf-16", "comments and commas", "vs code"],
)
def test_files_as_editors_save_them(tmp_path, data):
    (path := tmp_path / "mcp.json").write_bytes(data)
    (server,) = read_servers(str(path))
    assert (server.name, server.target.command, server.target.args) == ("café", "run", ["http://x/*,]"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"mcpServers": {]}', "is not JSON.*line 2"),
        ("", "is not JSON"),
        ("[]", "the form"),
        ('{"mcpServers": {"a": {}}}', "'a' has wrong settings: give it a \"command\""),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y z"}}}', '"args" must be a list'),
        ('{"mcpServers": {"a": {"url": "http://x", "type": "ws"}}}', "not stdio, streamable-http or sse"),
        ('{"mcpServers": {"a": {"url": "http://x", "headers": {"A": "b\\nc"}}}}', "one line of ASCII"),
        ('{"a": {"command": "x", "trust_hints": "perhaps"}}', '"trust_hints": .*boolean'),
        ('{"a": {"url": "http://x", "auth": "abc"}}', 'a token goes in "headers"'),
        ('{"a": {"url": "http://x", "oauth": "perhaps"}}', '"oauth": .*boolean'),
        ('{"a": {"url": "http://x", "oauth": {"scope": "a"}}}', "no key 'scope'. Did you mean 'scopes'"),
        ('{"a": {"url": "http://x", "oauth": {"clientId": "a", "clientSecret": "b"}}}', 'the "issuer"'),
        ('{"a": {"url": "http://x", "oauth": {"grant": "client_credentials"}}}', "this grant needs"),
        ('{"mcpServers": {"a": {"command": "${NOT_SET_ANYWHERE}"}}}', "NOT_SET_ANYWHERE: set it"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, message):
    (path := tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigurationError, match=message):
        read_servers(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"server_parameters": "absent.json"}, "cannot be read"),
        ({"server_parameters": 5}, "not int"),
        ({"server_parameters": [], "timeout": 0}, "positive number"),
        ({"server_parameters": [], "adapter_kwargs": {"other": 1}}, "has no 'other'"),
    ],
)
def test_wrong_arguments_are_explained(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        MCPClient(**arguments)

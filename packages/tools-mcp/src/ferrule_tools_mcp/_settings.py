"""Reads the many ways to say where MCP servers are."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from mcp import StdioServerParameters
from pydantic import BaseModel, ValidationError

from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean, is_secret_name, redact
from ferrule_tools_mcp._oauth_settings import OAuthSettings

_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_STRING = r'("(?:[^"\\\n]|\\.)*"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


@dataclass(frozen=True)
class Remote:
    url: str
    headers: dict[str, str]
    sse: bool
    auth: Any = None
    oauth: OAuthSettings | None = None


class Options(BaseModel, frozen=True):
    """How a server is spoken to, what is taken from it besides its tools, and whether its hints are believed."""

    protocol: Literal["auto", "legacy"] = "auto"
    trust_hints: bool = False
    use_instructions: bool = True
    use_resources: bool = True
    use_new_tools: bool = True
    use_elicitation: bool = True


@dataclass(frozen=True)
class ServerSettings:
    """`name` is the server's key in an `mcpServers` table, if it came from one."""

    name: str | None
    target: StdioServerParameters | Remote = field(repr=False)
    options: Options = field(default_factory=Options)

    @property
    def label(self) -> str:
        """What messages call the server. Arguments, paths and queries are left out, as they often hold keys."""
        if isinstance(self.target, Remote):
            return self.name or urlsplit(self.target.url).netloc.rpartition("@")[2]
        return self.name or Path(self.target.command).name

    def with_options(self, **options: Any) -> Self:
        return replace(self, options=self.options.model_copy(update=options))

    def redact(self, text: str, tokens: Iterable[str] = ()) -> str:
        if isinstance(self.target, Remote):
            text, values = text.replace(self.target.url, self.label), self.target.headers
        else:
            values = self.target.env or {}
        known = [value.split()[-1] for name, value in values.items() if is_secret_name(name) and value.strip()]
        return redact(text, [*known, *tokens], mask="***")


def read_servers(given: Any) -> list[ServerSettings]:
    """Settings from SDK parameters, a dict, an `mcpServers` table, its file, a URL, or a list of these."""
    if isinstance(given, StdioServerParameters):
        return [ServerSettings(None, given)]
    if isinstance(given, str) and "://" in given:
        return [_server(None, {"url": given})]
    if isinstance(given, str | os.PathLike):
        return _table(_read_file(Path(given).expanduser()), expand=True)
    if isinstance(given, Mapping):
        is_one = any(isinstance(given.get(key), str) for key in ("command", "url"))
        return [_server(None, given)] if is_one else _table(given)
    if isinstance(given, list | tuple):
        return [server for item in given for server in read_servers(item)]
    raise ConfigurationError(
        f"An MCP server is StdioServerParameters, a dict, a URL or a JSON file's path, not {type(given).__name__}."
    )


def _read_file(path: Path) -> Any:
    """Editors save these files with byte-order marks, comments and trailing commas."""
    try:
        data = path.read_bytes()
        return json.loads(_as_strict_json(data.decode(json.detect_encoding(data))))
    except OSError as error:
        raise ConfigurationError(f"The MCP file {path} cannot be read ({error.strerror}): check its path.") from error
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"The MCP file {path} is not JSON ({error}): correct it.") from error


def _as_strict_json(text: str) -> str:
    """Strings are matched too, and kept, since they may hold "//". Line numbers stay right for error messages.

    The json5 library takes over a second for a file of 100 KB, and a client's settings can be many times that.
    """
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return _TRAILING_COMMA.sub(lambda match: match[1] or " ", text)


def _table(document: Any, expand: bool = False) -> list[ServerSettings]:
    """Only a file's variables are filled in: text from Python is final, and a secret may look like a variable."""
    table = document.get("mcpServers", document.get("servers", document)) if isinstance(document, Mapping) else None
    if not isinstance(table, Mapping) or not all(isinstance(entry, Mapping) for entry in table.values()):
        raise ConfigurationError(
            'MCP settings need a "command" or a "url", or the form {"mcpServers": {"NAME": {"command": ...}}}.'
        )
    return [
        _server(str(name), _expanded(entry, name) if expand else entry)
        for name, entry in table.items()
        if not entry.get("disabled") and entry.get("enabled", True)
    ]


def _expanded(value: Any, server: str) -> Any:
    def variable(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1], match[2])) is None:
            raise ConfigurationError(f"The MCP server {server!r} uses the variable {match[1]}: set it.")
        return found

    if isinstance(value, Mapping):
        return {key: _expanded(item, server) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, server) for item in value]
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value


def _server(name: str | None, entry: Mapping[str, Any]) -> ServerSettings:
    try:
        declared = entry.get("transport") or entry.get("type")
        transport = _TRANSPORTS.get(re.sub("[-_]", "", str(declared).lower()))
        if declared and not transport:
            raise ValueError(f"the transport {declared!r} is not stdio, streamable-http or sse")
        is_process = transport == "stdio" if transport else "command" in entry
        target = _process(entry) if is_process else _remote(entry, transport)
        return ServerSettings(name, target, Options.model_validate(dict(entry)))
    except ValueError as error:
        subject = f"The MCP server {name!r}" if name else "An MCP server"
        raise ConfigurationError(f"{subject} has wrong settings: {_problems(error)}.") from None


def _problems(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problems = []
    for each in error.errors():  # its own text would quote the values
        key = str(each["loc"][0]) if each["loc"] else "oauth"
        if each["type"] == "extra_forbidden":
            problems.append(f'"oauth" has no key {key!r}.{did_you_mean(key, OAuthSettings.model_fields)}'.rstrip("."))
        else:
            problems.append(f'"{key}": {each["msg"].removeprefix("Value error, ")}')
    return "; ".join(problems)


def _process(entry: Mapping[str, Any]) -> StdioServerParameters:
    args = entry.get("args") or []
    if not isinstance(args, list | tuple):
        raise ValueError('"args" must be a list')
    return StdioServerParameters.model_validate({**entry, "args": [*map(_text, args)], "env": _texts(entry, "env")})


def _remote(entry: Mapping[str, Any], transport: str | None) -> Remote:
    url = str(entry.get("url") or entry.get("serverUrl") or "").strip()
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError('give it a "command", or a "url" that starts with http:// or https://')
    headers = {name: value.strip() for name, value in _texts(entry, "headers").items()}
    for name, value in headers.items():
        if not (name + value).isascii() or not (name + value).isprintable():
            raise ValueError(f"the header {name!r} must be one line of ASCII")
    sse = transport == "sse" if transport else parts.path.rstrip("/").endswith("/sse")
    auth, oauth = entry.get("auth"), entry.get("oauth")
    if isinstance(auth, str):
        if auth.strip().lower() != "oauth":
            raise ValueError('"auth" must be "oauth" or an httpx2.Auth; a token goes in "headers"')
        auth, oauth = None, oauth or True
    has_credentials = auth is not None or "authorization" in map(str.lower, headers)
    return Remote(url, headers, sse, auth, None if has_credentials else OAuthSettings.read(oauth))


def _texts(entry: Mapping[str, Any], key: str) -> dict[str, str]:
    values = entry.get(key) or {}
    if not isinstance(values, Mapping):
        raise ValueError(f'"{key}" must map names to values')
    return {str(name): _text(value) for name, value in values.items() if value is not None}


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

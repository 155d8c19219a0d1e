"""The command's bearer tokens."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import yaml
from starlette.requests import Request

from ferrule.errors import ConfigurationError
from ferrule.yaml_files import load_yaml
from ferrule_serve._access import ONLY_USER, Authenticate


def bearer_tokens(token: str | None, path: str | None) -> Authenticate | None:
    """From one user's token, or from a file with each user's. None if there is neither."""
    token = (token or os.environ.get("FERRULE_TOKEN", "")).strip()
    tokens = _read(path) if path else {ONLY_USER: token} if token else {}
    for user, each in tokens.items():
        if not (isinstance(each, str) and each and each.isascii() and each.isprintable() and " " not in each):
            raise ConfigurationError(f"The token of {user!r} must be one word of ASCII: use `openssl rand -hex 32`.")
    # By digest, so that the time of a look-up says nothing about a token.
    users = {_digest(str(each)): user for user, each in tokens.items()}
    if len(users) < len(tokens):
        raise ConfigurationError(f"Two users in {path} have the same token: give each their own.")

    async def authenticate(request: Request) -> str | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return users.get(_digest(given.strip())) if scheme.lower() == "bearer" else None

    return authenticate if users else None


def _read(path: str) -> Mapping[str, object]:
    how = "write a line `USER: TOKEN` for each user"
    try:
        tokens = load_yaml(Path(path).expanduser().read_bytes(), typed=False)
    except (yaml.YAMLError, ValueError) as error:  # whose message would quote the line
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise ConfigurationError(f"{path} cannot be read{line}: {how}, once.") from None
    if not (isinstance(tokens, dict) and tokens):
        raise ConfigurationError(f"{path} names no user: {how}.")
    return tokens


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()

"""Keeps credentials out of messages, logs and saved settings."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_SECRET_NAME = re.compile(r"(?i)(^|[-_])(api_?key|key|token|cookie)$|secret|passw|credential|authorization|access_key")
_PLACEHOLDERS = {"none", "empty", "ollama", "local", "dummy", "test", "unused"}  # what people give for "no key"
_SHORTEST_SECRET = 4
# A real key has a capital or a digit, unlike `hf_hub_download_file`. Providers quote one with stars in its middle.
_CREDENTIAL = (
    r"(?<![\w-])(?:sk-|hf_|gsk_|xai-|gh[pousr]_|github_pat_|xox[abp]-|AIza|AKIA|ASIA(?=[A-Z\d]{12}))"
    r"(?=[\w*-]{0,200}[A-Z\d*])[\w*-]{12,}"
    r"|(?P<bearer>\b[Bb]earer )(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{12,}"
    r"|(?P<user>://[^\s/:@{}]{0,200}:)(?!\d+[?#])[^\s/{}]{1,200}(?=@)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-*(?:[\w\s+/=\\]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-*)?)"
)


def redact(text: str, known: Iterable[str | None] = (), mask: str = "[hidden]") -> str:
    """The text without the `known` secrets, API keys of common shapes, bearer tokens and the passwords of URLs."""
    for secret in sorted((each.strip() for each in known if each), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET and secret.lower() not in _PLACEHOLDERS:
            text = text.replace(secret, mask)
    return re.sub(_CREDENTIAL, lambda match: (match["bearer"] or match["user"] or "") + mask, text)


def is_secret_name(name: object) -> bool:
    """Whether a parameter, header or variable with this name is likely to hold a credential."""
    return isinstance(name, str) and _SECRET_NAME.search(name) is not None


def without_secrets(value: Any) -> Any:
    """A copy of nested settings without the entries that hold credentials."""
    if isinstance(value, Mapping):
        return {key: without_secrets(item) for key, item in value.items() if not is_secret_name(key)}
    return [without_secrets(item) for item in value] if isinstance(value, list) else value

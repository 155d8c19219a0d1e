"""Text that is stored by its name only: the values of `env`, which may be keys, and the sandbox's own random path."""

from __future__ import annotations

import os
import re
from typing import Any

SHORTEST_SECRET = 8  # a shorter value, such as "1" or "UTC", would be found everywhere

_MARK = re.compile(rb"\0ferrule:([^\0]+)\0")


class Masks:
    def __init__(self, settings: dict[str, Any]) -> None:
        secrets = [name for name in settings["secrets"] if len(settings["env"][name]) >= SHORTEST_SECRET]
        paths = {"/": settings["root"], "/name": os.path.basename(settings["root"])}  # a `Path` is pickled in parts
        self._values = {name: _encoded(value) for name, value in {**settings["env"], **paths}.items()}
        self._masked = sorted([*secrets, *paths], key=lambda name: -len(self._values[name]))
        self._secrets = {name: re.compile(re.escape(self._values[name])) for name in secrets}

    def forget_those_in(self, code: str) -> None:
        """A value that the code spells out is stored with it anyway, and may be data that only equals a setting."""
        for name in [name for name in self._secrets if self._values[name] in _encoded(code)]:
            self._masked.remove(name)
            del self._secrets[name]

    def apply_to(self, data: bytes) -> bool:
        return any(self._values[name] in data for name in self._masked)

    def has_secret(self, data: Any) -> bool:
        return any(secret.search(data) for secret in self._secrets.values())

    def hide(self, data: bytes) -> bytes:
        for name in self._masked:
            data = data.replace(self._values[name], b"\0ferrule:%s\0" % _encoded(name))
        return data

    def reveal(self, data: bytes) -> bytes:
        """With this sandbox's values. Raises `KeyError` for a variable that `env` no longer has."""
        return _MARK.sub(lambda mark: self._values[mark[1].decode()], data)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")

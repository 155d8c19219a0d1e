"""Changes to a request that a provider has refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ferrule_providers._failures import Failure

_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) (be )?(support|allow|permit|accept|available|compatible|enabled)|unrecogni[sz]ed|unknown"
    r"|unexpected|unavailable|extra(neous|_forbidden)|deprecated|incompatible|cannot both|only be set"
    r"|no endpoints|not persisted",
    re.IGNORECASE,
)
# Servers that render a chat template report its complaints as failures of their own.
_TEMPLATE = re.compile(r"jinja|template|must alternate|must be at the beginning|schema conversion", re.IGNORECASE)


@dataclass(frozen=True)
class Fallback:
    """If a refusal matches the pattern `mention`, the request is sent again as `change` returns it.

    `change` must leave its argument as it is. A parameter that is `chosen` by the user is given up only if the
    provider calls it unsupported, and with a warning: a value that is out of range is for the user to fix. A change
    that is not `lasting` cures one request, and is not applied to later ones.
    """

    name: str
    mention: str
    change: Callable[[dict[str, Any]], dict[str, Any]]
    chosen: bool = False
    lasting: bool = True

    @classmethod
    def drop(cls, *path: str, mention: str | None = None, chosen: bool = False) -> Fallback:
        """Leave out the parameter at this path of keys."""
        return cls(path[-1], mention or path[-1], lambda payload: _without(payload, path), chosen)

    def answers(self, failure: Failure, payload: dict[str, Any]) -> bool:
        """Whether this failure of this request is one to fall back from."""
        unsupported = _UNSUPPORTED.search(failure.text) is not None
        refused = failure.status in (400, 422) or (unsupported and failure.status in (None, 404, 500, 501))
        refused |= failure.status == 500 and _TEMPLATE.search(failure.text) is not None
        named = re.search(rf"(?<![a-z_])(?:{self.mention})(?![a-z_])", failure.text, re.IGNORECASE) is not None
        return refused and named and (unsupported or not self.chosen) and self.change(payload) != payload


def _without(payload: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
    first, rest = path[0], path[1:]
    changed = dict(payload)
    if not rest:
        changed.pop(first, None)
    elif isinstance(payload.get(first), Mapping):
        changed[first] = _without(payload[first], rest)
    return changed

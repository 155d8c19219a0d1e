"""Asks the search engines of ddgs one at a time. Its own `DDGS.text` reports a refusal as a search without results."""

import os
from collections.abc import Sequence

from ferrule_tools_web._errors import WebError
from ferrule_tools_web._search import Hit
from ferrule_tools_web._waiting import sleep

_ENCYCLOPEDIAS = ("wikipedia", "grokipedia")
_PROXY_NAMES = {"tb": "socks5h://127.0.0.1:9150"}  # ddgs's name for the Tor Browser


def engine_names() -> list[str]:
    from ddgs.engines import ENGINES

    return list(ENGINES["text"])


def web_engines() -> list[str]:
    """DuckDuckGo, then the others that search the whole web."""
    return ["duckduckgo", *(name for name in engine_names() if name not in ("duckduckgo", *_ENCYCLOPEDIAS))]


def ask_engines(
    query: str,
    names: Sequence[str],
    enough: int,
    proxy: str | None = None,
    timeout: int = 15,
    verify: bool | str = True,
) -> list[Hit]:
    """Ask until there are `enough` results. With 0, the next engine is asked only in place of one that has failed."""
    from ddgs.engines import ENGINES

    proxy = _PROXY_NAMES.get(proxy or "", proxy) or os.environ.get("DDGS_PROXY")
    hits: dict[str, Hit] = {}
    faults: dict[str, str] = {}
    for name in names:
        sleep(0)  # a request cannot be interrupted, but the run may have ended during the last
        try:
            results = ENGINES["text"][name](proxy=proxy, timeout=timeout, verify=verify).search(query)
        except Exception as error:  # each engine's parser has its own ways to fail
            faults[name] = str(error)[:120]
            continue
        if results is None:
            faults[name] = "refused"
        for result in filter(lambda result: result.href, results or ()):
            hits.setdefault(result.href, Hit(result.title, result.href, result.body))
        if len(hits) >= enough and (hits or not faults):
            break
    # Only the first engine's empty page is believed: another's may well be a challenge to programs.
    if names[0] in faults and not hits:
        reasons = "; ".join(f"{name}: {fault}" for name, fault in faults.items())
        raise WebError(
            f"The search failed ({reasons}). Other words will not help: use another source, or wait some "
            "minutes. For reliable results, the user can choose a search with a key."
        )
    return list(hits.values())

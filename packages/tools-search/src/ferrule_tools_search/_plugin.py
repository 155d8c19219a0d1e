"""The plugin: it defers an agent's tools, and provides the two with which they are found and called."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ferrule.agents import CodeAgent
from ferrule.context import estimate_tokens
from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.events import Event, ToolCall, ToolStarted
from ferrule.hookspecs import hookimpl
from ferrule.registry import install_hint
from ferrule.runs import Run, current_run
from ferrule.tools import FunctionTool, Tool
from ferrule.utils import is_list_of_text

if TYPE_CHECKING:
    from ferrule_tools_recall import Embedder
    from ferrule_tools_search._index import Index

FEW_TOOLS = 30
MAX_RESULTS = 20
MAX_QUERY_CHARACTERS = 10_000
PRESERVED_TOOLS = 20
PRESERVED_TOKENS = 4000

_ALWAYS_LISTED = ("final_answer", "ask_user")
_CACHED_VECTORS = 50_000


@dataclass
class _Catalog:
    """The tools that one run has deferred."""

    own: list[Tool] = field(default_factory=list)
    provided: list[Tool] = field(default_factory=list)
    index: Index | None = None


class ToolSearch:
    """Leaves an agent's tools out of its requests, and lets the model search for them. `"tool_search"` is the same.

    Args:
        keep: Names of tools, or patterns such as "git_*", that stay in the prompt.
        embeddings: Add semantic search to keyword search: True for all-MiniLM-L6-v2, or an `Embedder`.
    """

    def __init__(self, keep: Iterable[str] = (), *, embeddings: bool | Embedder = False) -> None:
        self.keep = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        if not is_list_of_text(self.keep):
            raise ConfigurationError(f'keep takes the names of tools, such as ["web_search"], not {keep!r:.80}.')
        if not (isinstance(embeddings, bool) or hasattr(embeddings, "embed")):
            raise ConfigurationError(f"embeddings must be True, False or an Embedder, not {embeddings!r:.80}.")
        self.embedder = _default_embedder() if embeddings is True else embeddings or None
        self._embed = lru_cache(_CACHED_VECTORS)(self._vector_of) if self.embedder else None
        self._catalogs: WeakKeyDictionary[Run, _Catalog] = WeakKeyDictionary()
        self._indexes: WeakKeyDictionary[object, Index] = WeakKeyDictionary()  # each agent's latest
        self._indexing, self._noting = threading.Lock(), threading.Lock()

    def index(self, tools: Sequence[Tool]) -> Index:
        """What `search_tools` would search. Its `search(query, limit)` gives tools, the best first."""
        from ferrule_tools_search._index import Index  # numpy is slow to import

        return Index(tools, self._embed)

    @hookimpl
    def defer_tools(self, tools: Mapping[str, Tool], agent: Any, run: Run) -> list[str]:
        if not self._is_needed(run):
            return []
        deferred = [tool for name, tool in tools.items() if name not in agent.managed_agents and self._defers(tool)]
        catalog = self._catalogs.setdefault(run, _Catalog())
        if "search_tools" not in tools:
            catalog.own, catalog.index = deferred, None
        elif deferred != catalog.provided:
            catalog.provided, catalog.index = deferred, None
        return [tool.name for tool in deferred]

    @hookimpl
    def provide_tools(self, agent: Any, run: Run) -> list[Tool] | None:
        if not self._is_needed(run):
            return None
        return self._own_tools[:1] if isinstance(agent, CodeAgent) else self._own_tools

    @hookimpl
    def resolve_tool_call(self, call: ToolCall, run: Run) -> ToolCall | None:
        """Providers allow calls only of listed tools, and a longer list would void their cache of the prompt."""
        match call.arguments if call.name == "call_tool" and self._is_needed(run) else None:
            case {"name": str(name), **others} if others.keys() <= {"arguments"}:
                return replace(call, name=name, arguments=_decoded(others.get("arguments") or {}))
        return None

    @hookimpl
    def on_event(self, event: Event, run: Run) -> None:
        if isinstance(event, ToolStarted) and event.name in run.deferred_tools:
            self._note(run, [event.name])

    @hookimpl
    def preserve_context(self, agent: Any, run: Run) -> str | None:
        room = min(PRESERVED_TOKENS, agent.context_tokens // 8 if agent.context_tokens else PRESERVED_TOKENS)
        tools, kept = run.tools, []
        for name in run.plugin_state("tool_search").get("/".join(run.path), ()):
            if name in tools and (size := estimate_tokens(text := _describe(agent, tools[name]))) <= room:
                kept.append(text)
                room -= size
        return "\n".join(["You found these tools earlier, and can still call them:", *kept]) if kept else None

    @cached_property
    def _own_tools(self) -> list[Tool]:
        def search_tools(query: str, limit: int = 5) -> str:
            """Find tools. You have many more than those that you were told of, so search before you do without one.

            It gives the signatures and descriptions of the best matches, which you can call at once.

            Args:
                query: A few words on what the tool should do, or its name. Search for one thing at a time.
                limit: How many tools to show, up to 20.
            """
            return self._search(query, limit)

        def call_tool(name: str, arguments: dict[str, Any] | None = None) -> Any:
            """Call a tool that search_tools has found.

            Args:
                name: The tool's name.
                arguments: Its arguments, by name.
            """
            raise ValueError("Give the name of a tool that search_tools has found.")  # `resolve_tool_call` takes those

        options = {"concurrent": True, "read_only": True, "always_listed": True}
        return [FunctionTool(function, **options) for function in (search_tools, call_tool)]

    def _is_needed(self, run: Run) -> bool:
        """A sub-agent inherits its manager's plugins, and with few tools it is better off seeing them."""
        is_inherited = run.manager is not None and self not in run.agent.plugins
        return not is_inherited or len(getattr(run.agent, "tools", ())) > FEW_TOOLS

    def _defers(self, tool: Tool) -> bool:
        is_kept = tool.name in _ALWAYS_LISTED or getattr(tool, "always_listed", False)
        return not (is_kept or any(fnmatchcase(tool.name, pattern) for pattern in self.keep))

    def _search(self, query: str, limit: int) -> str:
        if not query.strip() or len(query) > MAX_QUERY_CHARACTERS:
            raise ValueError("The query must be a few words on what the tool should do.")
        if not 1 <= limit <= MAX_RESULTS:
            raise ValueError(f"limit must be from 1 to {MAX_RESULTS}, not {limit}.")
        if (run := current_run.get()) is None:
            raise ConfigurationError("search_tools searches the tools of a running agent, and none is running.")
        if not (found := index.search(query, limit) if (index := self._index_for(run)) else []):
            return "No tool matches. Try other words."
        self._note(run, [tool.name for tool in found])
        return "\n\n".join(_describe(run.agent, tool) for tool in found)

    def _index_for(self, run: Run) -> Index | None:
        """Made at the first search, and again only when the tools have changed."""
        catalog = self._catalogs[run]
        if catalog.index is None and (tools := catalog.own + catalog.provided):
            with self._indexing:
                latest = self._indexes.get(run.agent)
                catalog.index = latest if latest and latest.tools == tools else self.index(tools)
                self._indexes[run.agent] = catalog.index
        return catalog.index

    def _note(self, run: Run, names: list[str]) -> None:
        """The tools that were last found or called, the latest first, are the ones to outlast a compaction."""
        with self._noting:
            state, agent = run.plugin_state("tool_search"), "/".join(run.path)
            state[agent] = list(dict.fromkeys([*names, *state.get(agent, ())]))[:PRESERVED_TOOLS]

    def _vector_of(self, text: str) -> Sequence[float]:
        assert self.embedder
        [vector] = self.embedder.embed([text])
        return vector


def _default_embedder() -> Embedder:
    try:
        from ferrule_tools_recall import OnnxEmbedder
    except ImportError as error:
        raise MissingPluginError(f"Semantic search is not installed: {install_hint('embeddings')}.") from error
    return OnnxEmbedder()


def _describe(agent: Any, tool: Tool) -> str:
    text: str = agent.describe_tool(tool)
    if isinstance(agent, CodeAgent):
        return text
    return f"{text}\n  Required: {', '.join(tool.parameters['required']) or 'none'}"  # no native schema says so


def _decoded(arguments: Any) -> Any:
    """Some providers cannot pass an object with unknown keys, and their models write it as a string."""
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(decoded := json.loads(arguments), dict):
            return decoded
    return arguments

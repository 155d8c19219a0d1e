"""A graph as a Mermaid flowchart, and as lines for a terminal."""

import re
from collections.abc import Iterator, Mapping

from ferrule_teams._graph.commands import END, START
from ferrule_teams._graph.edges import ANY, Arrow, Edges
from ferrule_teams._graph.nodes import Node

_PLAIN_ID = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_KEYWORDS = {
    *("accDescr", "accTitle", "call", "class", "classDef", "click", "default", "direction", "end", "flowchart"),
    *("graph", "href", "interpolate", "linkStyle", "o", "style", "subgraph", "v", "x"),
    # Its layout keeps nodes in JavaScript objects, which have these already.
    *(
        "constructor",
        "hasOwnProperty",
        "isPrototypeOf",
        "propertyIsEnumerable",
        "toLocaleString",
        "toString",
        "valueOf",
    ),
}
_ENDS = {START: "START", END: "END"}


def as_mermaid(nodes: Mapping[str, Node], edges: Edges) -> str:
    arrows = list(_arrows(edges))
    names = dict.fromkeys([START, *nodes, *(name for each in arrows for name in (*each.sources, each.target)), END])
    ids = {name: name if _is_id(name) else f"_{number}" for number, name in enumerate(names)}
    lines = ["flowchart TD"]
    for name in names:
        label = _escaped(name) + (" (pauses)" if name in nodes and nodes[name].pause_before else "")
        lines.append(f"{name}([{_ENDS[name]}])" if name in _ENDS else f'{ids[name]}["{label}"]')
    for arrow in arrows:
        line = "-.->" if arrow.is_conditional else "==>" if len(arrow.sources) > 1 else "-->"
        label = f'|"{_escaped(arrow.label)}"|' if arrow.label else ""
        lines.append(f"{' & '.join(ids[name] for name in arrow.sources)} {line}{label} {ids[arrow.target]}")
    return "\n    ".join(lines)


def as_lines(nodes: Mapping[str, Node], edges: Edges) -> Iterator[str]:
    for arrow in sorted(_arrows(edges), key=lambda each: edges.order.get(each.sources[0], -1)):
        sources = " + ".join(_ENDS.get(name, name) for name in arrow.sources)
        pause = " (pauses)" if arrow.target in nodes and nodes[arrow.target].pause_before else ""
        label = f" on {arrow.label!r}" if arrow.label else ""
        line = "┄┄>" if arrow.is_conditional else "──>"
        yield f"{sources} {line} {_ENDS.get(arrow.target, arrow.target)}{pause}{label}"


def _arrows(edges: Edges) -> Iterator[Arrow]:
    for arrow in edges.arrows():
        targets = (*edges.order, END) if arrow.target == ANY else (arrow.target,)
        yield from (arrow._replace(target=target) for target in targets)


def _is_id(name: str) -> bool:
    return name in _ENDS or (bool(_PLAIN_ID.fullmatch(name)) and name not in _KEYWORDS)


def _escaped(text: str) -> str:
    """With entity codes for all that Mermaid could read as syntax, Markdown or HTML."""
    return re.sub(r"[^\w ]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ", lambda match: f"#{ord(match[0])};", text)

"""The only place that makes HTML. Each function takes untrusted text, and gives markup that shows it as text."""

import html
import io
import re
from base64 import b64encode
from collections.abc import Iterable
from typing import NewType

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from PIL import Image
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from ferrule.utils import printable, truncate_content

Html = NewType("Html", str)

MAX_TEXT = 50_000
MAX_IMAGE_SIDE = 1600

# Gradio reads a message as Markdown with formulas, and a blank line would end the HTML block that keeps it from that.
_AS_ENTITIES = str.maketrans({character: f"&#{ord(character)};" for character in "\n\t\u2028\u2029$`{}\\"})
_WEB_ADDRESS = re.compile(r"(?i)https?://|mailto:")
_TIMES = re.compile(r"(?<=[0-9A-Za-z)\]])\*\*?(?=[0-9A-Za-z(])")


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _WEB_ADDRESS.match(url) is not None


def _keep_operator(state: StateInline, silent: bool) -> bool:
    """Read as emphasis, 2*3*4 would be shown as 234."""
    if not (operator := _TIMES.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += operator[0]
    state.pos = operator.end()
    return True


# Without a class for the language, no fence becomes a Mermaid diagram, which can load images.
_MARKDOWN = _Markdown("js-default", {"langPrefix": "fence-", "breaks": True}).disable("image")
_MARKDOWN.inline.ruler.before("emphasis", "operator", _keep_operator)


def text(value: str) -> Html:
    return Html(html.escape(printable(value)))


def tag(name: str, *children: Html, kind: str = "") -> Html:
    attributes = f' class="fr-{kind}"' if kind else ""
    return Html(f"<{name}{attributes}>{''.join(children)}</{name}>")


def button(label: str, value: str, kind: str) -> Html:
    return Html(f'<button class="fr-{kind}" value="{text(value)}">{text(label)}</button>')


def block(*children: Html, kind: str) -> str:
    """A whole message."""
    return tag("div", *children, kind=kind).translate(_AS_ENTITIES)


def prose(value: str) -> Html:
    """Markdown without HTML or images."""
    rendered = _MARKDOWN.render(printable(truncate_content(value, MAX_TEXT))).strip()
    return Html(rendered.replace("<br>\n", "<br>").replace("<a ", '<a target="_blank" rel="noopener noreferrer" '))


def verbatim(value: str, kind: str = "output") -> Html:
    return tag("pre", text(truncate_content(value, MAX_TEXT)), kind=kind)


def python(code: str) -> Html:
    coloured = highlight(printable(truncate_content(code, MAX_TEXT)), PythonLexer(), HtmlFormatter(nowrap=True))
    return tag("pre", Html(coloured.rstrip("\n")), kind="code")


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Html:
    def row(cell: str, values: Iterable[str]) -> Html:
        return tag("tr", *(tag(cell, text(value)) for value in values))

    return tag("table", row("th", header), *(row("td", values) for values in rows))


def picture(image: Image.Image) -> Html:
    """The pixels travel inside the message, so there is no address that another visitor could open."""
    shown = image.convert("RGBA" if image.has_transparency_data else "RGB")
    shown.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    shown.save(png := io.BytesIO(), "PNG")
    return Html(
        f'<img class="fr-picture" alt="An image" src="data:image/png;base64,{b64encode(png.getvalue()).decode()}">'
    )

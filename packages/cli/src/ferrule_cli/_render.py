"""Draws a run with rich. Nothing that a model or a tool wrote is read as markup."""

from collections.abc import Iterable

from rich.console import Console, ConsoleOptions, RenderResult
from rich.rule import Rule
from rich.text import Text

from ferrule.utils import printable

ACCENT = "dark_cyan"
LONGEST_HIGHLIGHTED = 20_000  # lexers are slow on long input

_TAIL_LENGTH = 2000
_TITLE_STYLES = {"error": "bold red", "answer": "bold green"}
_BODY_STYLES = {"error": "red", "note": "dim", "answer": "bold"}
_DIFF_STYLES = {
    r"(?m)^\+.*": "green",
    r"(?m)^-.*": "red",
    r"(?m)^@@ .*": "cyan",
    r"(?m)^diff --git .*(\n(?!@@ |diff --git ).*)*": "bold default",
}
_EMPHASIS = r"(?m)^#{1,6} .*|\*\*[^*\n]+\*\*"


class RichRenderer:
    """A `ferrule.monitoring.Renderer` for a rich `console`; by default, one on stderr.

    Text is coloured but never rewritten: links keep their address in sight, and lines can be copied as they were.
    """

    def __init__(self, console: Console | None = None) -> None:
        self.console = console or Console(stderr=True)

    def write(self, kind: str, text: str, title: str = "") -> None:
        text, title = printable(text), printable(title)
        if kind == "rule":
            self.console.print(Rule(Text(text, "bold"), style=ACCENT, align="left"))
        elif kind == "delta":
            self.console.print(Text(text, "dim"), end="", soft_wrap=True)
        else:
            self.console.print(Text.assemble(*self._pieces(kind, text.rstrip("\n"), title)), soft_wrap=True)

    def _pieces(self, kind: str, text: str, title: str) -> Iterable[Text | str]:
        if title:
            yield Text(f"{title}:", _TITLE_STYLES.get(kind, f"bold {ACCENT}"))
            yield "\n" if "\n" in text or kind == "code" else " "
        body = Text(text, _BODY_STYLES.get(kind, ""))
        if kind == "diff":
            for pattern, style in _DIFF_STYLES.items():
                body.highlight_regex(pattern, style)
        elif len(text) <= LONGEST_HIGHLIGHTED:
            if kind == "code":
                body = _highlighted(text)
            elif kind == "markdown":
                body.highlight_regex(_EMPHASIS, "bold")
        yield body


class LiveReply:
    """The end of a reply while it arrives, above a spinner. It leaves nothing on the screen."""

    def __init__(self, console: Console) -> None:
        from rich.live import Live
        from rich.spinner import Spinner

        self._tail = ""
        self._spinner = Spinner("dots", style=ACCENT)
        self.show_progress(1)
        live = Live(self, console=console, transient=True, refresh_per_second=8, redirect_stdout=False)
        self.start, self.stop = live.start, live.stop

    def add(self, text: str) -> None:
        self._tail = (self._tail + text)[-_TAIL_LENGTH:]

    def show_progress(self, share: float) -> None:
        """`share` is how much of the prompt the model has read."""
        doing = f"Reading the prompt: {share:.0%}" if share < 1 else "Waiting for the model"
        self._spinner.update(text=Text(f"{doing}. Ctrl-C stops it.", "dim"))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self._tail:
            lines = Text(printable(self._tail), "dim").wrap(console, options.max_width)
            yield from lines[-max(1, console.height // 2) :]  # what has scrolled away could not be erased
        yield self._spinner


def standard_output() -> Console:
    return _StrictConsole()


class _StrictConsole(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, as if the command had failed


def _highlighted(code: str) -> Text:
    from rich.syntax import Syntax

    # The terminal's own palette reads on a light background and on a dark one.
    text = Syntax("", "python", theme="ansi_dark", background_color="default").highlight(code)
    text.rstrip()
    return text

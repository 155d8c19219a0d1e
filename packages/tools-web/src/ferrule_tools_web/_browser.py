"""Tools that drive Chromium."""

from __future__ import annotations

import os
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from importlib.util import find_spec
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from ferrule.errors import MissingPluginError
from ferrule.registry import install_hint
from ferrule.runs import current_run
from ferrule.tools import FunctionTool, Tool, ToolPack
from ferrule.utils import require_count
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._guard import AddressGuard, web_url
from ferrule_tools_web._paging import MIN_PAGE_LENGTH, page_of
from ferrule_tools_web._settings import require_finite

if TYPE_CHECKING:
    from ferrule_tools_web._tab import Tab

T = TypeVar("T")


class Browser(ToolPack):
    """A Chromium browser, as seven tools in one item of `tools=[...]`. Each conversation has its own tab and cookies.

    Chromium starts on the first call, and runs until `close`, the end of a `with` block or the end of the program.

    Args:
        allow: Hosts, addresses and networks that may be reached although they are not public.
        executable_path: Chromium's path. By default it is Playwright's own, or else the one on PATH.
        sandbox: Whether Chromium confines its pages. By default it does, except for root, for whom it cannot.
        timeout: Seconds for a page to load.
        max_output_length: The characters in one view of a page. A longer one comes in pages.
        screenshots: How many of the latest stay in the model's view. With 0 there is no screenshot tool.
    """

    def __init__(
        self,
        *,
        allow: Iterable[str] | None = None,
        headless: bool = True,
        executable_path: str | os.PathLike[str] | None = None,
        sandbox: bool | None = None,
        timeout: float = 30,
        max_output_length: int = 16000,
        screenshots: int = 2,
    ) -> None:
        if not (find_spec("playwright") and find_spec("PIL")):
            raise MissingPluginError(f"The browser is not installed: {install_hint('browser')}.")
        from ferrule_tools_web._chromium import Chromium, Launch

        self.max_output_length = require_count("max_output_length", max_output_length, MIN_PAGE_LENGTH)
        self.screenshots = require_count("screenshots", screenshots, minimum=0)
        sandbox = not (hasattr(os, "geteuid") and os.geteuid() == 0) if sandbox is None else sandbox
        path = None if executable_path is None else os.path.expanduser(executable_path)
        launch = Launch(AddressGuard(allow), headless, path, sandbox, require_finite("timeout", timeout))
        self._chromium = Chromium(launch)
        self._conversations: set[int] = set()
        weakref.finalize(self, self._chromium.close)

    def open(self, url: str) -> str:
        """Open a page in the browser, which runs JavaScript. Gives an outline in which elements have refs, like e5.

        Args:
            url: Its http or https address.
        """
        address = str(web_url(url))
        return self._view(lambda tab: tab.open(address))

    def read(self, page: int = 1) -> str:
        """Give the outline of the open page as it is now.

        Args:
            page: Which part of a long outline, from 1.
        """
        return self._view(lambda tab: tab.read(), page)

    def click(self, target: str) -> str:
        """Click an element. Gives the new outline.

        Args:
            target: Its ref in the latest outline, or its text.
        """
        return self._view(lambda tab: tab.click(target))

    def type(self, target: str, text: str, submit: bool = False) -> str:
        """Replace the text of a field, or choose from a drop-down list. Gives the new outline.

        Args:
            target: Its ref in the latest outline, or its label.
            text: What to type or choose.
            submit: Whether to press Enter afterwards.
        """
        return self._view(lambda tab: tab.type(target, text, submit))

    def scroll(self, direction: Literal["down", "up"] = "down") -> str:
        """Scroll by one screen, for a screenshot or to make the page load more. Gives the new outline.

        Args:
            direction: Which way.
        """
        if direction not in ("down", "up"):
            raise WebError(f"The direction is 'down' or 'up', not {direction!r}.")
        return self._view(lambda tab: tab.scroll(1 if direction == "down" else -1))

    def back(self) -> str:
        """Go back to the previous page. Gives its outline."""
        return self._view(lambda tab: tab.back())

    def screenshot(self) -> Any:
        """Take a picture of the browser's window. You see it in the next step."""
        from PIL import Image

        image = Image.open(BytesIO(self._act(lambda tab: tab.screenshot())))
        image.load()
        return image

    def close(self) -> None:
        """End Chromium. The next call starts it again."""
        self._chromium.close()

    def __iter__(self) -> Iterator[Tool]:
        actions: list[Callable[..., str]] = [self.open, self.read, self.click, self.type, self.scroll, self.back]
        # Each call works on the page as the one before has left it, so none is concurrent.
        for action in actions:
            name = action.__name__
            effects = {"idempotent": name in ("open", "read"), "read_only": name == "read"}
            yield FunctionTool(action, name=f"browser_{name}", concurrent=False, untrusted=True, **effects)
        if self.screenshots:
            options = {"output_type": "image", "shown_images": self.screenshots, "idempotent": True, "read_only": True}
            yield FunctionTool(self.screenshot, name="browser_screenshot", concurrent=False, untrusted=True, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _view(self, action: Callable[[Tab], Awaitable[str]], page: int = 1) -> str:
        return page_of(self._act(action), page, self.max_output_length, "browser_read")

    def _act(self, action: Callable[[Tab], Awaitable[T]]) -> T:
        """Calls from outside an agent's step share one tab."""
        run = current_run.get()
        if run is None or run.step is None:
            return self._chromium.act(None, action)
        if (owner := id(run.memory)) not in self._conversations:
            self._conversations.add(owner)
            weakref.finalize(run.memory, self._conversations.discard, owner)
            weakref.finalize(run.memory, self._chromium.release, owner)
        return self._chromium.act(owner, action)

"""What can be done in one tab, which has cookies and a guard proxy of its own."""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self, TypeVar

from playwright import async_api as playwright

from ferrule_tools_web._errors import WebError
from ferrule_tools_web._guard import AddressGuard, port_of, web_url
from ferrule_tools_web._guard_proxy import GuardProxy

T = TypeVar("T")

VIEWPORT: playwright.ViewportSize = {"width": 1280, "height": 800}
MAX_WINDOWS = 8
QUIET_SECONDS = 0.3
MAX_SETTLING_SECONDS = 5

_REFERENCE = re.compile(r"\[?(?:ref=)?((?:f\d+)?e\d+)\]?")
_ELEMENT_SECONDS = 10
_CUT_BY_THE_PROXY = ("net::ERR_EMPTY_RESPONSE", "net::ERR_CONNECTION_CLOSED", "net::ERR_TUNNEL_CONNECTION_FAILED")


class Tab:
    """A window that a page opens comes to the front, and going back from its first page closes it."""

    def __init__(self, context: playwright.BrowserContext, proxy: GuardProxy, timeout: float) -> None:
        self._context, self._proxy, self._timeout = context, proxy, timeout
        self._turn = asyncio.Lock()
        self._loading: set[playwright.Request] = set()
        self._activity = 0
        self._awaits_document = False
        self._notes: deque[str] = deque(maxlen=5)
        self._failure = ""
        self.is_lost = False
        context.set_default_timeout(min(timeout, _ELEMENT_SECONDS) * 1000)
        context.set_default_navigation_timeout(timeout * 1000)
        context.on("page", self._window_opened)
        context.on("dialog", self._answer_dialog)
        context.on("request", self._request_started)
        context.on("requestfinished", self._request_ended)
        context.on("requestfailed", self._request_failed)
        context.on("response", self._note_response)

    @classmethod
    async def create(cls, browser: playwright.Browser, guard: AddressGuard, timeout: float) -> Self:
        proxy = GuardProxy(guard)
        context = await browser.new_context(
            proxy={"server": await proxy.start(), "bypass": "<-loopback>"}, viewport=VIEWPORT, accept_downloads=False
        )
        return cls(context, proxy, timeout)

    async def close(self) -> None:
        self._proxy.close()
        with suppress(playwright.Error):
            await self._context.close()

    async def perform(self, action: Callable[[Self], Awaitable[T]]) -> T:
        """One action at a time, with every failure as a `WebError`."""
        async with self._turn:
            self._failure = ""
            try:
                # Playwright's own limits come first. This one is for the calls that have none.
                return await asyncio.wait_for(action(self), 2 * self._timeout + MAX_SETTLING_SECONDS)
            except (TimeoutError, playwright.TimeoutError) as error:
                self.is_lost = not await self._responds()
                if self.is_lost:
                    raise WebError("The page does not respond, so its tab was closed: open another.") from error
                raise WebError(
                    "That took too long: the page is slow, or the element is disabled or covered. Read the page again."
                ) from error
            except playwright.Error as error:
                failure = f"The browser failed ({first_line(error)}): read the page again, or open another."
                raise WebError(self._failure or failure) from error

    async def open(self, url: str) -> str:
        page = self._page if self._context.pages else await self._context.new_page()
        try:
            await page.goto(url, wait_until="domcontentloaded")
        except playwright.Error as error:
            await self._settle()  # or Chromium's error page would interrupt the next navigation
            if "Download is starting" in error.message:
                raise WebError("This is a file, not a page: read it with visit_webpage.") from error
            raise
        return await self._outcome()

    async def click(self, target: str) -> str:
        page = self._page
        element = await self._find(target, lambda text: [page.get_by_text(text, exact=True), page.get_by_text(text)])
        await element.click()
        return await self._outcome()

    async def type(self, target: str, text: str, submit: bool) -> str:
        page = self._page
        field = await self._find(target, lambda label: [page.get_by_label(label), page.get_by_placeholder(label)])
        if await field.evaluate("element => element.tagName") == "SELECT":
            await field.select_option(text)
        else:
            await field.fill(text)
        if submit:
            await field.press("Enter")
        return await self._outcome()

    async def scroll(self, screens: int) -> str:
        await self._page.mouse.move(VIEWPORT["width"] / 2, VIEWPORT["height"] / 2)
        await self._page.mouse.wheel(0, screens * VIEWPORT["height"] * 0.9)
        await self._page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        await self._settle()
        top, height = await self._page.evaluate("[Math.round(scrollY), document.documentElement.scrollHeight]")
        self._notes.append(f"The window shows pixels {top} to {top + VIEWPORT['height']} of {height}.")
        return await self.read()

    async def back(self) -> str:
        page = self._page
        history = await (await self._context.new_cdp_session(page)).send("Page.getNavigationHistory")
        if any(entry["url"] != "about:blank" for entry in history["entries"][: history["currentIndex"]]):
            await page.go_back(wait_until="domcontentloaded")
        elif len(self._context.pages) > 1:
            await page.close()
        else:
            raise WebError("There is no earlier page.")
        return await self._outcome()

    async def read(self) -> str:
        """The page's accessibility tree, in which each element has a reference."""
        page = self._page
        outline = await page.aria_snapshot(mode="ai")
        heading = [f"Title: {(await page.title())[:200]}", f"URL: {page.url[:500]}", *self._notes]
        self._notes.clear()
        return "\n".join([*heading, "", outline.replace(" [cursor=pointer]", "")])

    async def screenshot(self) -> bytes:
        return await self._page.screenshot()

    @property
    def _page(self) -> playwright.Page:
        if not self._context.pages:
            raise WebError("No page is open: call browser_open first.")
        return self._context.pages[-1]

    async def _find(self, target: str, by_text: Callable[[str], list[playwright.Locator]]) -> playwright.Locator:
        """The target is a reference or plain text. It is never read as a selector."""
        if not (target := target.strip()):
            raise WebError("Say which element: give its ref, such as e5, or its text.")
        if reference := _REFERENCE.fullmatch(target):
            found = self._page.locator(f"aria-ref={reference[1]}")
            with suppress(playwright.Error):  # its frame may be gone
                if await found.count():
                    return found
        else:
            for candidates in by_text(target):
                found = candidates.filter(visible=True)
                if (count := await found.count()) == 1:
                    return found
                if count:
                    raise WebError(f"{count} elements match {target[:80]!r}: give the ref of one, such as e5.")
        raise WebError(f"No element matches {target[:80]!r}: call browser_read, and give a ref that it shows.")

    async def _responds(self) -> bool:
        with suppress(TimeoutError, playwright.Error, WebError):
            return bool(await asyncio.wait_for(self._page.evaluate("true"), MAX_SETTLING_SECONDS))
        return False

    async def _outcome(self) -> str:
        await self._settle()
        if self._failure:
            raise WebError(self._failure)
        return await self.read()

    async def _settle(self) -> None:
        """Wait until no request has been under way for a moment. Some pages never get there."""
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_SETTLING_SECONDS):
                seen = None
                while self._loading or self._awaits_document or seen != self._activity:
                    seen = self._activity
                    await asyncio.sleep(QUIET_SECONDS)
        self._loading.clear()
        self._awaits_document = False

    async def _window_opened(self, page: playwright.Page) -> None:
        self._activity += 1
        self._awaits_document = False  # a new window is announced when it already has its document
        page.on("framenavigated", self._document_arrived)
        page.on("crash", self._crashed)
        page.on("download", lambda _: self._notes.append("A download was refused: read files with visit_webpage."))
        for oldest in self._context.pages[:-MAX_WINDOWS]:
            with suppress(playwright.Error):
                await oldest.close()

    def _document_arrived(self, frame: playwright.Frame) -> None:
        if frame.parent_frame is None:
            self._awaits_document = False

    def _crashed(self, page: playwright.Page) -> None:
        self.is_lost = True

    async def _answer_dialog(self, dialog: playwright.Dialog) -> None:
        self._notes.append(f"A dialog was accepted: {dialog.message[:200]!r}")
        with suppress(playwright.Error):
            await dialog.accept(dialog.default_value)

    def _request_started(self, request: playwright.Request) -> None:
        self._awaits_document |= _loads_window(request)
        if request.resource_type in ("document", "script", "stylesheet", "fetch", "xhr"):
            self._loading.add(request)

    def _request_ended(self, request: playwright.Request) -> None:
        if request in self._loading:
            self._loading.remove(request)
            self._activity += 1

    def _request_failed(self, request: playwright.Request) -> None:
        self._request_ended(request)
        if request.failure == "net::ERR_ABORTED":  # a download, or a request that was replaced: no error page follows
            if _loads_window(request):
                self._awaits_document = False
            return
        reason = self._cause_of_failure(request)
        if _loads_window(request):
            self._failure = reason
        elif "blocked" in reason and (note := f"Part of the page did not load. {reason}") not in self._notes:
            self._notes.append(note)

    def _cause_of_failure(self, request: playwright.Request) -> str:
        if request.failure in _CUT_BY_THE_PROXY:
            with suppress(WebError):
                url = web_url(request.url)
                if reason := self._proxy.why_refused(url.raw_host.decode(), port_of(url)):
                    return reason
        return f"{request.url[:200]} could not be loaded ({request.failure}): check the address, or try later."

    def _note_response(self, response: playwright.Response) -> None:
        if not _loads_window(response.request):
            return
        if response.status >= 400:
            self._notes.append(f"The server answered HTTP {response.status}.")
        elif response.headers.get("content-type", "").startswith("application/pdf"):
            self._notes.append("This is a PDF file: read it with visit_webpage.")


def first_line(error: playwright.Error) -> str:
    return error.message.partition("\n")[0].split(": ", 1)[-1][:200].rstrip(".")


def _loads_window(request: playwright.Request) -> bool:
    try:
        return request.is_navigation_request() and request.frame.parent_frame is None
    except playwright.Error:  # a new window's first request comes before its frame
        return True

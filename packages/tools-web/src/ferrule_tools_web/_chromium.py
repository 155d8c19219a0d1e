"""One Chromium process and its tabs. Playwright is bound to a thread, so it gets one that any caller can use."""

import asyncio
import os
import shutil
import socket
import threading
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import TypeVar

from playwright import async_api as playwright

from ferrule.utils import is_secret_name
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._guard import AddressGuard
from ferrule_tools_web._tab import Tab, first_line
from ferrule_tools_web._waiting import result_of

T = TypeVar("T")

MAX_TABS = 16

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Nothing may leave by another way than a tab's proxy: no name look-ups, no UDP, and no calls home.
_QUIET = [
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
]


@dataclass(frozen=True)
class Launch:
    guard: AddressGuard
    headless: bool
    executable_path: str | None
    sandbox: bool
    timeout: float


class Chromium:
    """Starts on the first action, and again after `close` or a crash."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._tabs: dict[Hashable, Tab] = {}

    def act(self, owner: Hashable, action: Callable[[Tab], Awaitable[T]]) -> T:
        """Carry out an action in the owner's tab."""
        with self._lock:
            if self._thread is None:
                ready: Future[None] = Future()
                self._thread = threading.Thread(target=asyncio.run, args=(self._live(ready),), daemon=True)
                self._thread.name = "ferrule-browser"
                self._thread.start()
                ready.result()
            pending = asyncio.run_coroutine_threadsafe(self._act(owner, action), self._loop)
        return result_of(pending)

    def release(self, owner: Hashable) -> None:
        """Close the owner's tab. This does not wait, so the garbage collector may call it."""
        if owner in self._tabs:
            with suppress(RuntimeError):
                asyncio.run_coroutine_threadsafe(self._close_tab(owner), self._loop)

    def close(self) -> None:
        with self._lock:
            if thread := self._thread:
                self._thread = None
                self._loop.call_soon_threadsafe(self._closing.set)
                if thread is not threading.current_thread():
                    thread.join()

    async def _live(self, ready: Future[None]) -> None:
        self._loop, self._closing, self._opening = asyncio.get_running_loop(), asyncio.Event(), asyncio.Lock()
        self._browser: playwright.Browser | None = None
        async with AsyncExitStack() as self._resources:
            ready.set_result(None)
            await self._closing.wait()
            await self._opening.acquire()
            for owner in list(self._tabs):
                await self._close_tab(owner)

    async def _act(self, owner: Hashable, action: Callable[[Tab], Awaitable[T]]) -> T:
        # A start that was cut short would leave processes that nobody knows of.
        tab = await asyncio.shield(self._tab_of(owner))
        return await tab.perform(action)

    async def _tab_of(self, owner: Hashable) -> Tab:
        async with self._opening:
            if self._browser is None or not self._browser.is_connected():
                for each in list(self._tabs):
                    await self._close_tab(each)
                await self._resources.aclose()
                self._browser = await self._start()
            if owner in self._tabs and self._tabs[owner].is_lost:
                await self._close_tab(owner)
            tab = self._tabs.pop(owner, None) or await Tab.create(
                self._browser, self._launch.guard, self._launch.timeout
            )
            self._tabs[owner] = tab
            while len(self._tabs) > MAX_TABS:
                await self._close_tab(next(iter(self._tabs)))
            return tab

    async def _close_tab(self, owner: Hashable) -> None:
        if tab := self._tabs.pop(owner, None):
            await tab.close()

    async def _start(self) -> playwright.Browser:
        driver = await self._resources.enter_async_context(playwright.async_playwright())
        candidates = (
            [self._launch.executable_path]
            if self._launch.executable_path
            else [driver.chromium.executable_path, *_PROGRAMS]
        )
        if not (program := next(filter(None, map(shutil.which, candidates)), None)):
            raise WebError(
                "Chromium was not found. The user must install it (`playwright install chromium`, or the system's "
                "package), or give its path as executable_path=."
            )
        # Chromium's own requests, which belong to no tab, go to a port that is held and never listens.
        dead_end = self._resources.enter_context(socket.socket())
        dead_end.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{dead_end.getsockname()[1]}"
        try:
            browser = await driver.chromium.launch(
                executable_path=program,
                headless=self._launch.headless,
                chromium_sandbox=self._launch.sandbox,
                # Autofill would describe each form to Google, through the tab's proxy.
                args=[*_QUIET, f"--autofill-server-url=https://{nowhere}"],
                proxy={"server": f"http://{nowhere}", "bypass": "<-loopback>"},
                env={name: value for name, value in os.environ.items() if not is_secret_name(name)},
                handle_sigint=False,
            )
        except playwright.Error as error:
            advice = (
                "pass sandbox=False where its sandbox cannot work" if self._launch.sandbox else "check that it runs"
            )
            raise WebError(f"Chromium did not start ({first_line(error)}). The user must {advice}.") from error
        self._resources.push_async_callback(browser.close)
        return browser

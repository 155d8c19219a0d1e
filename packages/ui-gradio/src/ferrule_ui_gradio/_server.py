"""A Gradio app that by default listens on loopback, and that fetches and reports nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import gradio as gr
from starlette.datastructures import URL, MutableHeaders
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ferrule.errors import AgentError, ConfigurationError
from ferrule_ui_gradio import _markup as markup
from ferrule_ui_gradio._uploads import MAX_FILE_MB

LOOPBACK = ("127.0.0.1", "localhost", "::1")
# Gradio's own page needs inline scripts and eval. What this adds is that nothing loads from another host.
CONTENT_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; object-src 'none'; form-action 'self'"


class App(gr.Blocks):
    """`launch` takes Gradio's arguments, with other defaults."""

    def __init__(self, title: str, **options: Any) -> None:
        super().__init__(title=title, analytics_enabled=False, delete_cache=(3600, 86_400), **options)

    def launch(self, *args: Any, **options: Any) -> Any:
        host = options.get("server_name") or os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
        is_reached_by_name = any(options.get(name) for name in ("share", "root_path", "trusted_origins"))
        is_local = host.strip("[]") in LOOPBACK and not (is_reached_by_name or os.environ.get("GRADIO_ROOT_PATH"))
        app_kwargs = options.pop("app_kwargs", None) or {}
        middleware = [Middleware(Guard, is_local=is_local), *app_kwargs.get("middleware", ())]
        style = files(__package__).joinpath("style.css").read_text("utf-8") + (options.pop("css", None) or "")
        defaults: dict[str, Any] = {
            **dict.fromkeys(["share", "ssr_mode", "mcp_server", "enable_monitoring", "run_history", "pwa"], False),
            "footer_links": [],
            "max_file_size": MAX_FILE_MB << 20,
            "theme": _theme(),
        }
        return super().launch(
            *args, css=style, app_kwargs=app_kwargs | {"middleware": middleware}, **defaults | options
        )


class Guard:
    """Adds the content policy. A local server also refuses other host names, which any site can point at loopback."""

    def __init__(self, app: ASGIApp, is_local: bool) -> None:
        self._app, self._is_local = app, is_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("Content-Security-Policy", CONTENT_POLICY)
            await send(message)

        if scope["type"] == "http" and self._is_local and URL(scope=scope).hostname not in LOOPBACK:
            refusal = "This page answers only at localhost. Behind a proxy, launch it with its address as root_path."
            await PlainTextResponse(refusal, 421)(scope, receive, send)
        else:
            await self._app(scope, receive, send_with_policy)


@contextmanager
def shown_as_toast() -> Iterator[None]:
    """Gradio puts an error's message into the page as HTML."""
    try:
        yield
    except (ConfigurationError, AgentError) as error:
        raise gr.Error(markup.text(str(error)), print_exception=False) from error


def _theme() -> gr.themes.Base:
    return gr.themes.Base(
        primary_hue="teal",
        secondary_hue="teal",
        neutral_hue="zinc",
        radius_size="lg",
        font=[gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)), "system-ui", "sans-serif"],
        font_mono=[gr.themes.LocalFont("IBM Plex Mono"), "ui-monospace", "monospace"],
    ).set(
        body_text_color_subdued="*neutral_500",
        button_primary_background_fill="*primary_700",
        button_primary_background_fill_hover="*primary_600",
    )

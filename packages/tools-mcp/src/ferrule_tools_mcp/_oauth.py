"""Signs the user in to a server. The SDK discovers, registers, refreshes, and shares tokens between processes."""

import asyncio
import sys
import threading
import webbrowser
from concurrent.futures import Future
from functools import partial

import anyio
from mcp.client.oauth import (
    AuthContext,
    AuthorizationFailedError,
    Challenge,
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)
from platformdirs import user_data_path

from ferrule.utils import printable
from ferrule_tools_mcp._exchange import current_clock
from ferrule_tools_mcp._oauth_settings import OAuthSettings

SIGN_IN_SECONDS = 300

# Nothing listens here: the browser is on another machine, and the user copies the address from it.
_PASTED_REDIRECT = "http://127.0.0.1:47823/{issuer_hash}/callback"
_terminal = threading.Lock()


def oauth_for(label: str, url: str, settings: OAuthSettings) -> UserAuth:
    directory = settings.token_dir or user_data_path("ferrule", appauthor=False) / "mcp"
    # A service can get a token whenever it starts, so it needs no file.
    is_service = settings.grant == "client_credentials"
    store = InMemoryOAuthStore() if is_service else FileOAuthStore(directory, encryption_key=None)
    issuer = settings.issuer

    async def look_up(context: AuthContext) -> ServerSettings:
        nonlocal issuer
        if settings.client_id and not issuer:  # a client without a secret has nothing to lose to a false one
            discovery = await OAuthApp("Ferrule", store=store).auth(url, user_id="local").discover()
            issuer = discovery.authorization_server.issuer
        return settings.for_sdk(issuer)

    handler = partial(_sign_in, label, settings)
    app = OAuthApp("Ferrule", store=store, authorization_handler=handler, server_settings=look_up)
    return app.auth(url, user_id="local", account=settings.client_id)


def remedy_for(error: OAuthError) -> str:
    """A sentence, with a leading space."""
    if isinstance(error, PreRegistrationRequiredError):
        return f' Register an application at {printable(error.issuer)}, and give "oauth" its "client_id".'
    if error.reason == "nobody_to_ask":
        return ' Run the program once in a terminal, or give "oauth" the "client_credentials" grant.'
    return ' Check its "oauth" settings, and try again.'


async def _sign_in(label: str, settings: OAuthSettings, auth: UserAuth, challenge: Challenge | None) -> None:
    with current_clock.get().paused():
        if settings.browser and _has_browser():
            await authorize_in_browser(auth, challenge, timeout=SIGN_IN_SECONDS)
        elif sys.stdin and sys.stdin.isatty():
            await _sign_in_elsewhere(label, auth, challenge)
        else:
            raise OAuthError("the user must sign in, and there is no browser or terminal", reason="nobody_to_ask")


def _has_browser() -> bool:
    try:
        webbrowser.get()
    except webbrowser.Error:
        return False
    return True


async def _sign_in_elsewhere(label: str, auth: UserAuth, challenge: Challenge | None) -> None:
    redirect_uri = (await auth.get_settings()).redirect_uri or _PASTED_REDIRECT
    request = await auth.start_authorization(challenge, redirect_uri=redirect_uri)
    pasted: Future[str] = Future()
    pasted.set_running_or_notify_cancel()

    def ask() -> None:
        with _terminal:  # several servers connect side by side
            print(
                f"To sign in to the MCP server {printable(label)}, open this in any browser:\n"
                f"{printable(request.url)}\n"
                "It ends on a page that does not load. Paste that page's address here:",
                file=sys.stderr,
                flush=True,
            )
            while (line := sys.stdin.readline()) and f"state={request.state}" not in line:
                print("That is not the address. Paste all of it, from http://", file=sys.stderr, flush=True)
            pasted.set_result(line.strip())

    # A read cannot be cancelled, and a worker of anyio's would keep the program from ending.
    threading.Thread(target=ask, name="ferrule-mcp-sign-in", daemon=True).start()
    with anyio.move_on_after(SIGN_IN_SECONDS):
        await asyncio.wrap_future(pasted)
    if not (pasted.done() and pasted.result()):
        raise AuthorizationFailedError("no address was pasted")
    await auth.finish_authorization(pasted.result())

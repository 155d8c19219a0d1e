"""A server behind the SDK's own authorization server, which lets every user in and rotates refresh tokens."""

import secrets
import time
from contextlib import contextmanager

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken
from mcp.shared.exceptions import MCPError
from mcp_servers import on_loopback
from starlette.requests import Request
from starlette.responses import JSONResponse


class Accounts:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.grants, self.issued, self.lifetime = [], [], 3600

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=params.scopes or [], expires_at=time.time() + 300, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue("code", client.client_id, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self.issue("refresh", client.client_id, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    def issue(self, grant, client_id, scopes):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.grants.append(grant)
        self.issued += [access, refresh]
        expiry = int(time.time()) + self.lifetime
        self.access[access] = AccessToken(token=access, client_id=client_id, scopes=scopes, expires_at=expiry)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)


@contextmanager
def guarded(registration=True):
    accounts, apps = Accounts(), []

    async def app(scope, receive, send):
        """The SDK's server has no client credentials grant, so that is added here."""
        if scope["path"] != "/token":
            return await apps[0](scope, receive, send)
        request = Request(scope, receive)
        body, form = await request.body(), await request.form()

        async def again():
            return {"type": "http.request", "body": body}

        if form["grant_type"] != "client_credentials":
            return await apps[0](scope, again, send)
        if form.get("client_secret") == "right-secret":
            reply = JSONResponse(accounts.issue("service", form["client_id"], []).model_dump(exclude_none=True))
        else:
            reply = JSONResponse({"error": "invalid_client", "error_description": f"Bad: {body}"}, 401)
        return await reply(scope, receive, send)

    def build(url):
        settings = AuthSettings(
            issuer_url=url.removesuffix("/mcp"),
            resource_server_url=url,
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=registration),
        )
        server = MCPServer("guarded", auth_server_provider=accounts, auth=settings, log_level="CRITICAL")

        @server.tool()
        def whoami() -> str:
            return " ".join([get_access_token().client_id, *get_access_token().scopes])

        @server.tool()
        def blab(in_protocol: bool) -> str:
            message = f"I dislike {get_access_token().token}"
            raise MCPError(-32000, message) if in_protocol else ToolError(message)

        apps.append(server.streamable_http_app())
        return lambda scope, *rest: (app if scope["type"] == "http" else apps[0])(scope, *rest)

    with on_loopback(build, is_factory=True) as url:
        yield url, accounts

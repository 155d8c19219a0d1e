"""What users write under a server's "oauth"."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from mcp.client.oauth import RegisteredClient, ServerSettings, client_credentials
from pydantic import BaseModel, ConfigDict, Field, SecretStr, TypeAdapter, field_validator, model_validator
from pydantic.alias_generators import to_camel


class OAuthSettings(BaseModel):
    """Keys are also read in camel case, as other clients' files have them."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        frozen=True,
    )

    client_id: str | None = None
    client_secret: SecretStr | None = None
    issuer: str | None = None
    scopes: tuple[str, ...] | None = None
    redirect_uri: str | None = None
    callback_port: int | None = Field(default=None, gt=0, lt=65536)
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    browser: bool = True
    token_dir: Path | None = None

    @classmethod
    def read(cls, given: Any) -> Self | None:
        if isinstance(given, Mapping):
            return cls.model_validate(dict(given))
        return cls() if TypeAdapter(bool).validate_python(given or False) else None

    def for_sdk(self, issuer: str | None) -> ServerSettings:
        client = None
        if self.client_id and issuer:
            secret = self.client_secret.get_secret_value() if self.client_secret else None
            client = RegisteredClient(issuer=issuer, client_id=self.client_id, client_secret=secret)
        is_service = self.grant == "client_credentials"
        redirect_uri = self.redirect_uri or (
            f"http://localhost:{self.callback_port}/callback" if self.callback_port else None
        )
        return ServerSettings(
            client=client,
            issuer=issuer,
            grant=client_credentials if is_service else None,
            scopes=self.scopes or (() if is_service else None),
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=redirect_uri is not None,
        )

    @field_validator("scopes", mode="before")
    @classmethod
    def _split(cls, scopes: Any) -> Any:
        return scopes.replace(",", " ").split() if isinstance(scopes, str) else scopes

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.grant == "client_credentials" and not self.client_secret:
            raise ValueError('this grant needs a "client_id", a "client_secret" and an "issuer"')
        if self.client_secret and not (self.client_id and self.issuer):
            raise ValueError('a "client_secret" needs its "client_id", and the URL of the "issuer" that may be sent it')
        self.for_sdk(self.issuer)
        return self

"""Rules for hosts and addresses, and the proxy that keeps a client to them. The web tools use both too."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_sandbox.network._proxy import ProxyConnection
    from ferrule_sandbox.network._rules import Address, AllowList, HostRule, Refusal, endpoint, is_public, look_up

__all__ = ["Address", "AllowList", "HostRule", "ProxyConnection", "Refusal", "endpoint", "is_public", "look_up"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Address": "._rules",
        "AllowList": "._rules",
        "HostRule": "._rules",
        "ProxyConnection": "._proxy",
        "Refusal": "._rules",
        "endpoint": "._rules",
        "is_public": "._rules",
        "look_up": "._rules",
    },
)

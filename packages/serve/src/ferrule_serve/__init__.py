"""Serves an agent to many users over HTTP."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_serve._app import AgentApp, create_app
    from ferrule_serve._limits import Limits
    from ferrule_serve._service import run_worker
    from ferrule_serve._user import current_user

__all__ = ["AgentApp", "Limits", "create_app", "current_user", "run_worker"]
__getattr__ = lazy_exports(
    __name__,
    {
        "AgentApp": "._app",
        "Limits": "._limits",
        "create_app": "._app",
        "current_user": "._user",
        "run_worker": "._service",
    },
)

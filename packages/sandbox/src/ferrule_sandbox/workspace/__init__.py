"""The host's side of a workspace: a user's directory is copied in, and the changes to the copy come back for review."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_sandbox.workspace._changes import Changes
    from ferrule_sandbox.workspace._errors import ChangesError, ConflictError
    from ferrule_sandbox.workspace._import import Imported, import_directory
    from ferrule_sandbox.workspace._names import is_result

__all__ = ["Changes", "ChangesError", "ConflictError", "Imported", "import_directory", "is_result"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Changes": "._changes",
        "ChangesError": "._errors",
        "ConflictError": "._errors",
        "Imported": "._import",
        "import_directory": "._import",
        "is_result": "._names",
    },
)

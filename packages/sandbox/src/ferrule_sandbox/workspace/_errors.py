"""Why changes could not be applied."""

from collections.abc import Sequence

from ferrule.errors import AgentError


class ChangesError(AgentError):
    """The changes cannot be shown or applied. The user's directory is as it was."""


class ConflictError(ChangesError):
    """The files in `names` were changed by someone else since the agent got its copy."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = list(names)

"""What the tools raise."""

from ferrule.errors import AgentToolExecutionError


class WebError(AgentToolExecutionError):
    """A search, a page or a browser action failed. The message is written for the model."""

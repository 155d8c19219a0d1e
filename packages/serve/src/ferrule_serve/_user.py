"""Whose run a tool is part of."""

from ferrule.runs import current_run


def current_user() -> str | None:
    """Return the user of the current served run, or None outside one.

    It works in a tool, a hook or a graph's node, at any depth of sub-agents.
    """
    run = current_run.get()
    while run and (outer := run.parent or run.outer):
        run = outer
    user: str | None = (run.options.metadata or {}).get("user") if run else None
    return user

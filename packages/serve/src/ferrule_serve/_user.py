"""Whose run a tool is part of."""

from ferrule.runs import current_run


def current_user() -> str | None:
    """In a tool, a hook or a graph's node, at any depth of sub-agents: the run's user. None outside a served run."""
    run = current_run.get()
    while run and (outer := run.parent or run.outer):
        run = outer
    user: str | None = (run.options.metadata or {}).get("user") if run else None
    return user

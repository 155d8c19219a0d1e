"""The `ferrule plugins` command: list the installed plugins, or start a new one."""

__all__: list[str] = []

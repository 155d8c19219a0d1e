"""Where the command keeps what it remembers."""

from pathlib import Path


def data_directory() -> Path:
    from platformdirs import user_data_path

    return user_data_path("ferrule", appauthor=False)


def default_store() -> str:
    """The URL of the store in the data directory. The store makes both, for this user alone."""
    return f"sqlite:///{data_directory() / 'runs.db'}"

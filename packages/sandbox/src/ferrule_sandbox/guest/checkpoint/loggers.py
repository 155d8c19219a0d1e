"""What `logging` has been told. A logger itself is pickled by its name."""

from __future__ import annotations

from typing import Any

_OF_A_LOGGER = ("level", "handlers", "filters", "propagate", "disabled")


def capture(logging: Any) -> tuple[Any, ...]:
    manager = logging.root.manager
    loggers = [logging.root, *(each for each in list(manager.loggerDict.values()) if isinstance(each, logging.Logger))]
    settings = [(logger, {name: getattr(logger, name) for name in _OF_A_LOGGER}) for logger in loggers]
    return settings, logging._levelToName, manager.disable


def restore(logging: Any, state: tuple[Any, ...]) -> None:
    settings, levels, disabled = state
    for logger, attributes in settings:
        vars(logger).update(attributes)
        for handler in logger.handlers:  # so that `shutdown` flushes it
            logging._addHandlerRef(handler)
    for level, name in levels.items():
        logging.addLevelName(level, name)
    logging.disable(disabled)  # which also clears what loggers remember of their levels

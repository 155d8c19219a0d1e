"""An argument parser whose errors are short and never quote a value that could be a key."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeAlias

from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean

Handler: TypeAlias = Callable[[argparse.Namespace], int]


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **options})

    def error(self, message: str) -> NoReturn:
        raise ConfigurationError(f"{message[:1].upper()}{message[1:].rstrip('.')}. See `{self.prog} --help`.")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        args, unknown = self.parse_known_args(argv)
        if unknown and "--" not in argv:
            with suppress(TypeError):  # a parser with subcommands cannot take options amid its words
                args, unknown = self.parse_known_intermixed_args(argv)
        if options := [word for word in unknown if word.startswith("-") and word != "-"]:
            name = option_name(options[0])
            advice = did_you_mean(name, self._option_string_actions) or f" See `{self.prog} --help`."
            raise ConfigurationError(f"There is no option {name}.{advice}")
        if unknown:
            self.error("there are too many arguments: put text that has spaces in quotes")
        return args


def option_name(word: str) -> str:
    """An option without any value that is joined to it."""
    return word.partition("=")[0] if word.startswith("--") else word[:2]

"""What code keeps in modules and in the process, and not in variables: seeds, options and the working directory."""

from __future__ import annotations

import ast
import os
import re
import sys
import time
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Callable

from ..interpreter import Interpreter
from . import loggers

# For state that `Libraries` does not see, because it is in C or is private to a familiar library.
_CHANGES_A_SETTING = re.compile(
    r"(?i)seed$|^(set|use$|register|reset|enable|disable|add_|add(?-i:[A-Z])|add\w+hook|install|init|signal$|stack_size)"
    r"|config$|filter|textdomain$"
)
_SETTER_WITH_A_RESULT = re.compile(r"seed$|^set(?!diff|xor|default$)|^signal$|^register|^add[A-Z]")
_BEYOND_THE_STATE = re.compile(r"^register|Class$|Factory$")
_SAVED_TARGET = re.compile(r"\b(environ|rcParams|getcontext|options)\b")
_OPENS_A_DESCRIPTOR = re.compile(r"\bos\.(open|pipe|dup2?)\(")
_IN_THE_BACKGROUND = re.compile(r""" &['"]|nohup """)


def capture(settings: dict[str, Any]) -> dict[str, Any]:
    state = {name: get(sys.modules[name]) for name, (get, _) in _STATE.items() if name in sys.modules}
    # Only what the code has changed, since the rest is the next sandbox's own, and `env` is never stored.
    started = settings["environ"]
    names = (name for name in {*started, *os.environ} if started.get(name) != os.environ.get(name))
    state["os"] = os.getcwd(), {name: os.environ.get(name) for name in names}
    state["sys"] = [(n, path) for n, path in enumerate(sys.path) if path not in settings["sys.path"]]
    os.umask(umask := os.umask(0o077))
    return {**state, "recursion": sys.getrecursionlimit(), "umask": umask}


def restore(state: dict[str, Any]) -> None:
    for name, (_, put) in _STATE.items():
        if name in state:
            put(import_module(name), state[name])
    if "os" in state:
        directory, variables = state["os"]
        os.chdir(directory)
        for name, value in variables.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        for index, path in state["sys"]:
            if path not in sys.path:
                sys.path.insert(index, path)
        sys.setrecursionlimit(state["recursion"])
        os.umask(state["umask"])
        if "TZ" in variables and hasattr(time, "tzset"):
            time.tzset()


def unsaved_libraries(interpreter: Interpreter, settings: dict[str, Any]) -> set[str]:
    """The code's own modules, and those with a setting that it names and that `capture` would miss."""
    namespace = interpreter.namespace
    changed = {"duckdb"}.intersection(sys.modules)  # its default connection holds tables
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(path, str) and path.startswith((settings["root"], *settings["write"], *settings.get("read", ()))):
            is_library = "site-packages" in path or name.startswith("_ferrule")
            changed.update(() if is_library else [name.partition(".")[0]])
    blocks = [_survey("".join(lines)) for lines in interpreter.sources.values()]
    imports = {name: library for imported, _ in blocks for name, library in imported.items()}
    for name, call in (setting for _, found in blocks for setting in found):
        if library := _library_of(namespace.get(name)) or imports.get(name):
            is_saved = library in _KNOWN and call and not _BEYOND_THE_STATE.search(call)
            changed.update(() if is_saved else [library])
    return changed


def unsaved_resources(interpreter: Interpreter) -> list[str]:
    """In words."""
    code, programs = interpreter.all_code(), getattr(sys.modules.get("subprocess"), "_active", None) or ()
    others = {
        "file descriptors": _OPENS_A_DESCRIPTOR.search(code),
        "a thread that is still running": interpreter.runs_on_another_thread(),
        "a program that is still running": _IN_THE_BACKGROUND.search(code)
        or any(each.poll() is None for each in programs),
    }
    return [what for what in others if others[what]]


def _library_of(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    owner = value.__module__.partition(".")[0] if isinstance(value, type) else None
    return None if owner == "__main__" else owner


@cache
def _survey(source: str) -> tuple[dict[str, str], set[tuple[str, str]]]:
    """The library of each name that a block imports; and each `x` in `x.y = ...` or `x.set_y(...)`, with that call."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return {}, set()
    imports, settings = {}, set()
    for node in nodes:
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            library = (getattr(node, "module", None) or alias.name).partition(".")[0]
            imports[(alias.asname or alias.name).partition(".")[0]] = library
        for target, call in _settings_in(node):
            while isinstance(target, (ast.Attribute, ast.Subscript, ast.Call)):
                target = target.func if isinstance(target, ast.Call) else target.value
            if isinstance(target, ast.Name):
                settings.add((target.id, call))
    return imports, settings


def _settings_in(node: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        yield node, "set" if _SAVED_TARGET.search(ast.unparse(node)) else ""
    if isinstance(node, ast.Call) and _SETTER_WITH_A_RESULT.search(name := _name_of(node.func)):
        is_of_a_result = any(isinstance(each, ast.Call) for each in ast.walk(node.func))
        yield from () if is_of_a_result else [(node.func, name)]
    is_statement = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    for used in [node.value] if is_statement else getattr(node, "decorator_list", ()):
        function = getattr(used, "func", used)
        if (name := _name_of(function)) == "setattr" and getattr(used, "args", None):
            yield used.args[0], ""
        elif _CHANGES_A_SETTING.search(name):
            yield function, name


def _name_of(function: Any) -> str:
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _pandas_options(pandas: Any) -> dict[str, Any]:
    config = pandas._config.config
    options = {name: option for name, option in config._registered_options.items()}  # noqa: C416
    current = {name: pandas.get_option(name) for name in options if name not in config._deprecated_options}
    return {name: value for name, value in current.items() if value != options[name].defval}


def _set_pandas_options(pandas: Any, options: dict[str, Any]) -> None:
    for name, value in options.items():
        pandas.set_option(name, value)


def _figures(pyplot: Any) -> list[Any]:
    """The current one last. Loading a figure opens it in pyplot again."""
    return [manager.canvas.figure for manager in pyplot._pylab_helpers.Gcf.get_all_fig_managers()]


def _set_figures(pyplot: Any, figures: list[Any]) -> None:
    for figure in _figures(pyplot):
        pyplot.figure(figure.number) if figure in figures else pyplot.close(figure)
    if figures:
        pyplot.figure(figures[-1].number)


def _set_numpy(numpy: Any, state: tuple[Any, Any]) -> None:
    numpy.set_printoptions(**state[0])
    numpy.seterr(**state[1])


def _types(mimetypes: Any) -> tuple[Any, ...]:
    names = ("types_map", "common_types", "suffix_map", "encodings_map")
    return {name: getattr(mimetypes, name) for name in names}, mimetypes._db and vars(mimetypes._db)


def _set_types(mimetypes: Any, state: tuple[Any, ...]) -> None:
    tables, database = state
    if database:
        mimetypes.init()
        vars(mimetypes._db).update(database)
    vars(mimetypes).update(tables)


def _set_filters(warnings: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters


_STATE: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "random": (lambda random: random.getstate(), lambda random, state: random.setstate(state)),
    "decimal": (lambda decimal: decimal.getcontext(), lambda decimal, context: decimal.setcontext(context)),
    "warnings": (lambda warnings: list(warnings.filters), _set_filters),
    "logging": (loggers.capture, loggers.restore),
    "mimetypes": (_types, _set_types),
    "csv": (lambda csv: csv.field_size_limit(), lambda csv, limit: csv.field_size_limit(limit)),
    "numpy": (lambda numpy: (numpy.get_printoptions(), numpy.geterr()), _set_numpy),
    "numpy.random": (lambda random: random.get_state(), lambda random, state: random.set_state(state)),
    "torch": (lambda torch: torch.get_rng_state(), lambda torch, state: torch.set_rng_state(state)),
    "pandas": (_pandas_options, _set_pandas_options),
    "sklearn": (lambda sklearn: sklearn.get_config(), lambda sklearn, config: sklearn.set_config(**config)),
    "matplotlib": (lambda mpl: dict(dict.items(mpl.rcParams)), lambda mpl, params: dict.update(mpl.rcParams, params)),
    "matplotlib.pyplot": (_figures, _set_figures),
}
# Libraries whose setters change only the state above.
_KNOWN = {
    "decimal",
    "logging",
    "matplotlib",
    "mimetypes",
    "numpy",
    "os",
    "pandas",
    "random",
    "seaborn",
    "sklearn",
    "warnings",
}

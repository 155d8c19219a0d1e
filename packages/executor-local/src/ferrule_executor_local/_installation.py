"""What a confined process must read to run this Python, its libraries and the system's programs."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ferrule_executor_local._directories import Survey, is_within, survey
from ferrule_executor_local._machine import cgroup_limits
from ferrule_sandbox import WORKER_ENV

# Not the whole of /usr or /etc: applications and their keys live there too.
_SYSTEM = """
/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/local/bin /usr/local/lib /usr/local/libexec /nix/store
/usr/share/git-core /usr/local/share/git-core /usr/share/perl /usr/share/perl5 /usr/include /etc/magic
/usr/share/zoneinfo /usr/share/fonts /usr/local/share/fonts /usr/share/fontconfig /usr/share/locale /etc/fonts
/etc/ld.so.cache /etc/localtime /etc/timezone /etc/mime.types /etc/os-release
/dev/urandom /dev/random /dev/zero /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu
"""
# Not the whole of /System either: /System/Volumes/Data leads to the user's files.
_MACOS = """
/System/Library /System/Volumes/Preboot/Cryptexes /Library/Apple/usr/lib /Library/Fonts /usr/share/icu
/Library/Developer/CommandLineTools /private/var/db/dyld /private/var/db/timezone /private/var/select
/opt/homebrew/Cellar /opt/homebrew/lib /usr/local/Cellar /etc/apache2/mime.types
"""
# pip fails if it cannot read the last of these, for its User-Agent.
_NETWORK = """
/etc/resolv.conf /etc/hosts /etc/host.conf /etc/nsswitch.conf /etc/gai.conf /etc/services /etc/protocols
/etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/pki/tls/certs /etc/pki/ca-trust /etc/ca-certificates
/usr/share/ca-certificates /etc/debian_version
"""
_NEEDED_ON_WINDOWS = ("COMSPEC", "PATHEXT", "PROCESSOR_ARCHITECTURE", "SYSTEMDRIVE", "SYSTEMROOT", "WINDIR")


def worker_environment() -> dict[str, str]:
    """Nothing of the host's, but for what Python needs in order to start, and the time zone."""
    needed = ("LD_LIBRARY_PATH", "PYTHONHOME", "TZ", *(_NEEDED_ON_WINDOWS if sys.platform == "win32" else ()))
    return (
        {name: os.environ[name] for name in needed if name in os.environ}
        | WORKER_ENV
        | {"PATH": program_path(), "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"}
    )


def program_path() -> str:
    system = ["/usr/local/bin", os.defpath]
    if sys.platform == "win32":  # where `os.defpath` has none of the system's programs
        system = [os.path.join(os.environ["SYSTEMROOT"], "System32"), os.environ["SYSTEMROOT"]]
    return os.pathsep.join([os.path.dirname(sys.executable), *system])


def search_path() -> list[str]:
    """The host's `sys.path`, without the directories of the application and of editable projects."""
    return list(_search_path(tuple(sys.path)))


def readable(network: bool) -> list[str]:
    return list(_readable(tuple(sys.path), network))


@cache
def _search_path(entries: tuple[str, ...]) -> tuple[str, ...]:
    library = [os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs")]
    library.append(sysconfig.get_path("platstdlib", vars={"platbase": sys.base_exec_prefix}))
    return tuple(
        entry
        for entry in entries
        if os.path.isabs(entry)
        and (os.path.basename(entry) in ("site-packages", "dist-packages") or is_within(entry, library))
    )


@cache
def _readable(entries: tuple[str, ...], network: bool) -> tuple[str, ...]:
    paths = [*_SYSTEM.split(), *(_NETWORK.split() if network else ()), *_search_path(entries), sys.executable]
    paths += [os.path.join(sys.base_prefix, name) for name in ("lib", "lib64", *(["ssl"] if network else []))]
    paths += [os.path.join(sys.base_prefix, "share", name) for name in ("zoneinfo", "terminfo")]  # conda has its own
    paths.append(os.path.join(sys.prefix, "pyvenv.cfg"))
    if sys.platform == "darwin":  # a framework's bin/python starts the interpreter in Resources
        paths += [*_MACOS.split(), *(os.path.join(sys.base_prefix, name) for name in ("Python", "Resources"))]
    paths += map(str, cgroup_limits())  # libraries insist on them, even where no broker answers for them
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    paths += [path for path in libraries if os.path.isabs(path) and os.path.basename(path) in ("lib", "lib64")]
    outermost: list[str] = []
    for path in sorted({os.path.realpath(path) for path in paths if os.path.exists(path)}):
        if not is_within(path, outermost):
            outermost.append(path)
    return tuple(outermost)


def own_modules(imports: Iterable[str]) -> tuple[dict[str, str], Survey]:
    """Where the authorized modules outside the installation are, by name, and what of them may be read.

    Only the modules' own files are granted, never the project around them.
    """
    names = {name.partition(".")[0] for name in imports} - sys.stdlib_module_names
    places = {name: place for name in names - {"*"} if (place := _place_outside(name))}
    if places or "*" in names:  # one editable package may need another
        places |= {
            name: place for name in _editable_packages(_search_path(tuple(sys.path))) if (place := _place_outside(name))
        }
    found = Survey()
    for place in places.values():
        root = os.path.dirname(place) if os.path.basename(place) == "__init__.py" else place
        if os.path.isdir(root):
            part = survey(root)
            found.files += part.files
            found.listable += [*part.listable, root]
        else:
            found.files.append(root)
    return places, found


def _place_outside(name: str) -> str | None:
    try:
        spec = find_spec(name) if name != "__main__" else None
    except (ImportError, ValueError):
        return None
    place = spec and (spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None))
    if not place or not os.path.exists(place) or is_within(place, search_path()):
        return None
    return os.path.realpath(place)


@cache
def _editable_packages(directories: tuple[str, ...]) -> tuple[str, ...]:
    """The top-level packages that .pth files and setuptools' finders lead to."""
    names = {name for finder in _modules("__editable___") for name in getattr(finder, "MAPPING", ())}
    for directory in directories:
        for listing in Path(directory).glob("*.pth"):
            for line in listing.read_text(errors="replace").splitlines():
                if os.path.isabs(line):
                    names.update(_packages_in(Path(line), listing.stem))
    return tuple(sorted(names))


def _modules(prefix: str) -> list[object]:
    return [module for name, module in list(sys.modules.items()) if name.startswith(prefix)]


def _packages_in(directory: Path, distribution: str) -> Iterator[str]:
    """At the top of a project, `tests` and `settings` are packages too, so only the distribution's namesake counts."""
    is_project = any((directory / name).exists() for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    for init in directory.glob("*/__init__.py"):
        if not is_project or init.parent.name.lower() in distribution.lower().replace("-", "_"):
            yield init.parent.name

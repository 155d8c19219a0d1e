"""Keeps libraries' pools usable in a forked copy, which has none of the worker's threads or children."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..import_hooks import when_imported
from ..threads import has_other_threads
from .tree import read_proc

_GNU_OPENMP = rb"/.*/libgomp[^/\n]*\.so[^/\n]*"
_PAUSE_SOFT = 1


def make_pools_survive_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_stop_openmp_threads)
        when_imported("joblib.externals.loky.reusable_executor", _forget_pool_in_child)


def _stop_openmp_threads() -> None:
    """GNU's runtime, which torch and scikit-learn use, would wait for them for good. It starts new ones as needed."""
    if has_other_threads():
        for pause in _openmp_pauses(len(sys.modules)):
            pause(_PAUSE_SOFT)


@lru_cache(maxsize=1)
def _openmp_pauses(_modules_imported: int) -> list[Any]:
    """Each wheel brings a runtime of its own."""
    import ctypes

    pauses = []
    for path in set(re.findall(_GNU_OPENMP, read_proc("self/maps"))):
        with suppress(OSError, AttributeError):  # the file has been replaced, or is from before GCC 9
            pauses.append(ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).omp_pause_resource_all)
    return pauses


def _forget_pool_in_child(module: Any) -> None:
    abandoned = []  # since collecting one would try to shut it down

    def forget() -> None:
        abandoned.append(module._executor)
        module._executor = None

    os.register_at_fork(after_in_child=forget)

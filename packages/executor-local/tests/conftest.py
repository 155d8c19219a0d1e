from contextlib import ExitStack

import pytest

from ferrule_executor_local import LocalPythonExecutor


@pytest.fixture
def sandbox():
    """Makes executors that may import anything, and cleans them up."""
    with ExitStack() as stack:

        def make(kind=LocalPythonExecutor, imports=("*",), **options):
            return stack.enter_context(kind(imports, **{"timeout_seconds": 120, **options}))

        yield make

import asyncio

import pytest
from store_helpers import Bank


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.needs("PostgreSQL"))])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def bank(sqlite_url):
    return Bank(sqlite_url)


@pytest.fixture(params=["resume", "aresume"])
def resume(request):
    """Resumes a run through each driver."""
    if request.param == "resume":
        return lambda agent, *args, **options: agent.resume(*args, **options)
    return lambda agent, *args, **options: asyncio.run(agent.aresume(*args, **options))

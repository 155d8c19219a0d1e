import asyncio

import pytest
from store_helpers import Bank
from store_postgres import new_schema, restartable_server


@pytest.fixture(scope="session")
def postgres():
    with restartable_server() as server:
        yield server


@pytest.fixture
def postgres_server(postgres):
    return postgres.url


@pytest.fixture
def postgres_url(postgres_server):
    return new_schema(postgres_server)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/store/runs.db"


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

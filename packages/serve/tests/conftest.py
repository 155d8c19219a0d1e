from contextlib import ExitStack, closing

import pytest


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.needs("PostgreSQL"))])
def store(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Serves an agent, and gives a client whose user is "ann"."""
    from serve_helpers import Client, by_header, serving

    from ferrule_serve import create_app

    def serve(agent, **options):
        app = create_app(stack.enter_context(agent), **{"authenticate": by_header} | options)
        return stack.enter_context(Client(stack.enter_context(serving(app))))

    return serve


@pytest.fixture
def gate(stack):
    from serve_helpers import Gate

    yield (gate := Gate())
    gate.open.set()


@pytest.fixture
def shop(tmp_path):
    from serve_processes import Shop, shopkeeper

    from ferrule_conformance.chat_server import ChatServer

    with ChatServer(default=shopkeeper) as model, closing(Shop(tmp_path, model.url)) as shop:
        yield shop

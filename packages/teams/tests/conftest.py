import asyncio
from types import SimpleNamespace

import pytest


async def _collect(events):
    return [event async for event in events]


SYNC = SimpleNamespace(
    run=lambda team, task="task", **options: team.run(task, **options),
    resume=lambda team, run_id, **options: team.resume(run_id, **options),
    stream=lambda team, task="task": list(team.run(task, stream=True)),
)
ASYNC = SimpleNamespace(
    run=lambda team, task="task", **options: asyncio.run(team.arun(task, **options)),
    resume=lambda team, run_id, **options: asyncio.run(team.aresume(run_id, **options)),
    stream=lambda team, task="task": asyncio.run(_collect(team.astream(task))),
)


@pytest.fixture(params=[SYNC, ASYNC], ids=["sync", "async"])
def driver(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path / 'runs.db'}"

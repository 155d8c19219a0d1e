import asyncio

import pytest


class SyncDriver:
    def run(self, agent, task="task", **options):
        return agent.run(task, **options)

    def resume(self, agent, run_id, **options):
        return agent.resume(run_id, **options)

    def stream(self, agent, task="task", until=None, **options):
        events, stream = [], agent.run(task, stream=True, **options)
        for event in stream:
            events.append(event)
            if until and until(event):
                break
        stream.close()
        return events


class AsyncDriver:
    def run(self, agent, task="task", **options):
        return asyncio.run(agent.arun(task, **options))

    def resume(self, agent, run_id, **options):
        return asyncio.run(agent.aresume(run_id, **options))

    def stream(self, agent, task="task", until=None, **options):
        async def collect():
            events, stream = [], agent.astream(task, **options)
            async for event in stream:
                events.append(event)
                if until and until(event):
                    break
            await stream.aclose()
            return events

        return asyncio.run(collect())


@pytest.fixture(params=[SyncDriver(), AsyncDriver()], ids=["sync", "async"])
def driver(request):
    """Each test of the loop runs through both drivers."""
    return request.param


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"

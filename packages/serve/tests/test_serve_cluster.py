"""Servers and workers as real processes, on a PostgreSQL that the test starts and restarts."""

import asyncio
import random
import signal
import ssl
from collections import Counter
from contextlib import asynccontextmanager

import httpx
import pytest
from serve_helpers import of_type, parse_events
from serve_processes import PARTS

pytestmark = [pytest.mark.needs("PostgreSQL"), pytest.mark.timeout(600)]

RUNS, USERS = 200, 10
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and slow for each client to make


class Customer:
    """Asks any server, and asks again if that fails."""

    def __init__(self, http, urls, number):
        self.http, self.urls, self.number, self.random = http, urls, number, random.Random(number)
        self.user, self.events = f"user{number % USERS}", []

    async def request(self, method, path, headers=(), **options):
        headers = {"Authorization": f"Bearer token-{self.user}", **dict(headers)}
        while True:
            response = await self.http.request(method, self.random.choice(self.urls) + path, headers=headers, **options)
            if response.status_code not in (429, 503):
                return response.raise_for_status()
            await asyncio.sleep(0.5)

    async def post_twice(self, path, body):
        first, again = [
            await self.request("POST", path, {"Idempotency-Key": str(self.number)}, json=body) for _ in "12"
        ]
        assert first.json()["run_id"] == again.json()["run_id"]
        return first.json()["run_id"]

    async def order(self):
        run_id = await self.post_twice(
            "/runs", {"task": f"{'order' if self.number % 25 else 'delegate'} {self.number}"}
        )
        while True:
            response = await self.request("GET", f"/runs/{run_id}/events", {"Last-Event-ID": str(len(self.events))})
            self.events += parse_events(response.iter_lines())
            if (last := self.events[-1])["state"] != "paused":
                break
            await self.post_twice(f"/runs/{run_id}/decisions", {"request_id": last["pending"]["id"], "approve": True})
        assert list(parse_events((await self.request("GET", f"/runs/{run_id}/events")).iter_lines())) == self.events


def test_200_runs_survive_killed_workers_and_a_restart_of_the_database(shop):
    from store_postgres import connect, restartable_server

    async def when(condition):
        while not condition():
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def after_effects(count):
        """No call ends meanwhile, so that work is left for the next blow however long this one takes."""
        await when(lambda: len(shop.effects()) >= count)
        (shop.folder / "hold").touch()
        yield
        (shop.folder / "hold").unlink()

    async def start_of(worker):
        await when(lambda: "Working on" in worker.log.read_text() or worker.poll() is not None)
        assert worker.poll() is None, worker.log.read_text()

    async def wreak_havoc():
        for count, number in ((60, 0), (160, 1)):
            async with after_effects(count):
                workers[number].kill()
                workers[number] = shop.start("worker", *options)
                await start_of(workers[number])
        async with after_effects(280):
            with connect(database.url) as connection:
                query = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'ferrule'"
                connections.append(connection.execute(query).fetchone()[0])
            workers[0].send_signal(signal.SIGSTOP)  # it comes back to find that the other has its runs
            await asyncio.to_thread(database.stop)
            await asyncio.sleep(1)
            await asyncio.to_thread(database.start)
        async with after_effects(420):
            workers[0].send_signal(signal.SIGCONT)
        async with after_effects(480):
            workers[1].terminate()

    async def main():
        async with httpx.AsyncClient(
            timeout=None, limits=httpx.Limits(max_keepalive_connections=0), trust_env=False, verify=TLS
        ) as http:
            customers = [Customer(http, urls, number) for number in range(RUNS)]
            await asyncio.gather(wreak_havoc(), *(each.order() for each in customers))
        return customers

    with restartable_server() as database:
        (shop.folder / "tokens.yaml").write_text("".join(f"user{n}: token-user{n}\n" for n in range(USERS)))
        options, connections = ["--store", database.url, "--max-running-per-user", "12", "--max-sandboxes", "40"], []
        servers = [shop.start("serve", "--port", "0", "--no-worker", "--tokens", "tokens.yaml", *options) for _ in "12"]
        workers = [shop.start("worker", *options) for _ in "12"]
        urls = list(map(shop.url_of, servers))
        customers = asyncio.run(main())
        assert workers[1].wait(60) == 0

    effects = Counter(shop.effects())
    assert set(effects.values()) == {1}
    assert connections[0] < 50
    for customer in customers:
        events, last = customer.events, customer.events[-1]
        assert (last["state"], last["output"]) == ("success", f"done {customer.number}")
        missing = [part for part in PARTS if not effects.pop(f"{customer.user} {customer.number} {part}", 0)]
        assert len(missing) <= len(last["unknown_outcomes"])
        assert [each["event_id"] for each in events] == list(range(1, len(events) + 1))
        calls, outputs = ([each["id"] for each in of_type(events, name)] for name in ("ToolCall", "ToolOutput"))
        assert len(calls) == len(set(calls))
        assert len(outputs) == len(set(outputs))
        steps = [each["step_number"] for each in of_type(events, "ActionStep") if not each["path"]]
        assert steps == ([1, 2, 3, 4] if customer.number % 25 else [1, 2])
        assert customer.number % 25 == 0 or (len(calls), outputs) == (3, calls)
    assert not effects
    assert any(each.events[-1]["unknown_outcomes"] for each in customers)  # so the kills did hit calls
    for server in servers:
        assert "Traceback" not in server.log.read_text()

"""What the HTTP server costs: its rate against `arun`'s, and what paused runs hold.

    python benchmarks/serve.py rate [STORE_URL] [--size 100]
    python benchmarks/serve.py paused [STORE_URL] [--size 10000]

The store must be empty. Without a URL it is a SQLite file in a temporary folder (see TMPDIR). The server is a process
of its own. `rate` fails under 80% of `arun`'s rate. `paused` fails if the runs leave a process, a thread or a
connection, or if a page takes half as long again among all of them as among 100.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from statistics import median
from typing import Any

import psutil
import uvicorn

from ferrule import ChatMessage, ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, tool_call
from ferrule_serve import Limits, create_app

MODEL_SECONDS, CALLS, RUNS_EACH, ROUNDS = 0.2, 3, 3, 3
MIN_SHARE, FEW, MAX_GROWTH = 0.8, 100, 1.5
SETTLE_SECONDS = 3  # for idle threads and connections to end


@tool
def look_up(item: int) -> str:
    """Look up an item."""
    return f"item {item} is in stock"


@tool(requires_approval=True)
def pay() -> None:
    """Pay."""


def reply(messages: list[ChatMessage]) -> Any:
    if messages[-1].text.endswith("Pay."):
        return tool_call("pay")
    step = sum(message.role == "assistant" for message in messages)
    return tool_call("look_up", item=step) if step < CALLS else tool_call("final_answer", answer="done")


class WaitingModel(ScriptedModel):
    async def agenerate(self, messages: list[ChatMessage], **options: Any) -> ChatMessage:
        await asyncio.sleep(MODEL_SECONDS)
        return self.generate(messages, **options)


def build(url: str) -> ToolCallingAgent:
    return ToolCallingAgent([look_up, pay], WaitingModel(reply, record=False), store=url, verbosity_level=-1)


def serve(url: str, listener: socket.socket, at_once: int) -> None:
    app = create_app(build(url), limits=Limits(running=at_once, running_per_user=at_once, streams_per_user=2 * at_once))
    uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])


class Client(HTTPConnection):
    def call(self, path: str, body: object = None) -> bytes:
        self.request("POST" if body else "GET", path, json.dumps(body).encode() if body else None)
        response = self.getresponse()
        content = response.read()
        assert response.status < 300, content
        return content

    def run(self, task: str) -> Any:
        """Start a run and read its whole stream. Gives the last event."""
        run_id = json.loads(self.call("/runs", {"task": task}))["run_id"]
        return json.loads(self.call(f"/runs/{run_id}/events").rpartition(b"\ndata: ")[2])


@contextmanager
def server(url: str, at_once: int) -> Iterator[tuple[psutil.Process, int]]:
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        process = multiprocessing.get_context("spawn").Process(target=serve, args=(url, listener, at_once))
        process.start()
        port = listener.getsockname()[1]
    try:
        with closing(Client("127.0.0.1", port)) as client:
            client.call("/ready")
        yield psutil.Process(process.pid), port
    finally:
        process.terminate()
        process.join()


def through_http(port: int, task: str, state: str, clients: int, each: int) -> float:
    """Runs a second."""

    def drive(_: int) -> None:
        with closing(Client("127.0.0.1", port)) as client:
            assert all(client.run(task)["state"] == state for _ in range(each))

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(drive, range(clients)))
    return clients * each / (time.perf_counter() - started)


async def through_arun(agent: ToolCallingAgent, clients: int) -> float:
    async def drive() -> None:
        for _ in range(RUNS_EACH):
            assert await agent.arun("Look.") == "done"

    started = time.perf_counter()
    await asyncio.gather(*(drive() for _ in range(clients)))
    return clients * RUNS_EACH / (time.perf_counter() - started)


def rate(url: str, clients: int) -> bool:
    direct, served = [], []
    with build(url) as agent, server(url, clients) as (_, port):
        for _ in range(ROUNDS):
            direct.append(asyncio.run(through_arun(agent, clients)))
            served.append(through_http(port, "Look.", "success", clients, RUNS_EACH))
    share = median(served) / median(direct)
    print(f"{clients} runs at once, each with {CALLS} tool calls and {CALLS + 1} model calls of {MODEL_SECONDS} s")
    print(f"arun: {median(direct):.1f} runs a second; over HTTP, with every event: {median(served):.1f} ({share:.0%})")
    return share >= MIN_SHARE


def page_milliseconds(port: int, query: str) -> float:
    times = []
    with closing(Client("127.0.0.1", port)) as client:
        for _ in range(200):
            started = time.perf_counter()
            page = client.call(f"/runs?limit=20{query}")
            times.append(time.perf_counter() - started)
    assert len(json.loads(page)["runs"]) == 20
    return median(times) * 1000


def paused(url: str, many: int) -> bool:
    held, pages = [], []
    with server(url, FEW) as (process, port):
        for total, each in ((FEW, 1), (many // FEW * FEW, many // FEW - 1)):
            through_http(port, "Pay.", "paused", FEW, each)
            pages.append([page_milliseconds(port, query) for query in ("", "&state=paused")])
            time.sleep(SETTLE_SECONDS)
            held.append([len(process.children(True)), process.num_threads(), len(process.net_connections())])
            print(
                "{:,} paused runs: {} child processes, {} threads, {} sockets, {:.0f} MB".format(
                    total, *held[-1], process.memory_info().rss / 1e6
                )
            )
            print("  a page of 20: {:.2f} ms; by state: {:.2f} ms".format(*pages[-1]))
    has_grown = any(later > first for first, later in zip(*held, strict=True))
    return not (has_grown or any(later > first * MAX_GROWTH for first, later in zip(*pages, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["rate", "paused"])
    parser.add_argument("url", nargs="?")
    parser.add_argument("--size", type=int)
    args = parser.parse_args()
    measure, size = {"rate": (rate, 100), "paused": (paused, 10_000)}[args.what]
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(args.url or f"sqlite:///{folder}/runs.db", args.size or size))

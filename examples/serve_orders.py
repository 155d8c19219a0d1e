"""An agent inside your own FastAPI app. Its tools act for whoever is signed in, and a refund waits for approval."""

import os
import secrets

import uvicorn
from fastapi import FastAPI, Request

from ferrule import CodeAgent, LogLevel, Model, tool
from ferrule_serve import create_app, current_user

ORDERS = {"ann": {1: 40, 2: 15}, "bob": {3: 99}}


@tool(read_only=True)
def my_orders() -> list[dict[str, int]]:
    """The user's orders, each with its id and its price in euros."""
    return [{"id": order, "euros": euros} for order, euros in ORDERS[current_user()].items()]


@tool(requires_approval=True)
def refund(order: int) -> str:
    """Refund one of the user's orders."""
    euros = ORDERS[current_user()].pop(order, None)
    return "You have no such order." if euros is None else f"Refunded {euros} euros."


def build(model: Model | str, sessions: dict[str, str], store: str = "sqlite:///runs.db") -> FastAPI:
    def authenticate(request: Request) -> str | None:
        return sessions.get(request.headers.get("Authorization", "").removeprefix("Bearer "))

    agent = CodeAgent([my_orders, refund], model, store=store, verbosity_level=LogLevel.OFF)
    served = create_app(agent, authenticate=authenticate)
    app = FastAPI(lifespan=served.lifespan)
    app.mount("/agent", served)
    return app


if __name__ == "__main__":
    token = secrets.token_hex(16)
    print(f"curl -H 'Authorization: Bearer {token}' localhost:8000/agent/runs -F task='Refund my dearest order.'")
    uvicorn.run(build(os.environ.get("FERRULE_MODEL", "local"), {token: "ann"}))

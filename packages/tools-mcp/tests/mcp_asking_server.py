"""A server on the real SDK whose tools ask the user, for either era of the protocol. It notes effects in a file."""

import sys
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import anyio
from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel, Field


class City(BaseModel):
    city: str


class Booking(BaseModel):
    seats: int = Field(ge=1, le=4)
    cabin: Literal["Economy", "First"]
    day: date
    insured: bool = False


def asking(effects):
    server = MCPServer("travel", log_level="CRITICAL")
    visited, arrived = set(), []

    def note(effect):
        with open(effects, "a") as log:
            log.write(effect + "\n")

    def which_city(who: str) -> Elicit[City]:
        return Elicit(f"Where to, {who}?", City)

    def which_booking() -> Elicit[Booking]:
        return Elicit("Your booking?", Booking)

    @server.tool()
    def go(who: str, answer: Annotated[City, Resolve(which_city)]) -> str:
        note(f"{who} went")
        return f"{who}: {answer.city}"

    @server.tool()
    def book(answer: Annotated[Booking, Resolve(which_booking)]) -> str:
        return answer.model_dump_json()

    @server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
    async def charge(context: Context, questions: int = 1) -> str:
        note("charged")
        answers = [await context.elicit(f"Receipt {number} to where?", City) for number in range(questions)]
        return " ".join(each.data.city if each.action == "accept" else each.action for each in answers)

    @server.tool()
    async def together(who: str, context: Context) -> str:
        """Asks only once two calls are under way."""
        arrived.append(who)
        while len(arrived) < 2:
            await anyio.sleep(0.01)
        answer = await context.elicit(f"Where to, {who}?", City)
        return f"{who}: {answer.data.city if answer.action == 'accept' else answer.action}"

    @server.tool()
    async def pay(context: Context) -> str | types.InputRequiredResult:
        if context.protocol_version < "2026":
            return (await context.elicit_url("Pay here.", "https://pay.example/1", "one")).action
        if context.input_responses:
            return context.input_responses["page"].action
        page = types.ElicitRequestURLParams(message="Pay here.", url="https://pay.example/1")
        return types.InputRequiredResult(input_requests={"page": types.ElicitRequest(params=page)})

    @server.tool()
    def link_account() -> str:
        if not visited:
            visited.add(1)
            page = types.ElicitRequestURLParams(message="Link it.", url="https://id.example/", elicitation_id="1")
            raise UrlElicitationRequiredError([page])
        return "linked"

    return server


async def serve_with_handshake(server):
    async with stdio_server() as streams:
        await serve_loop(server._lowlevel_server, *streams, lifespan_state={})


if __name__ == "__main__":
    travel = asking(Path(sys.argv[2]))
    anyio.run(serve_with_handshake, travel) if sys.argv[1] == "handshake" else travel.run()

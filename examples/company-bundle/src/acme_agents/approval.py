"""A person decides on each large refund."""

from ferrule import ActionRequest, Verdict, hookimpl

LARGE_REFUND = 100


@hookimpl
def review_action(request: ActionRequest) -> Verdict | None:
    if request.tool_name == "refund" and request.arguments["amount"] > LARGE_REFUND:
        return Verdict.ask(f"the refund is above {LARGE_REFUND} dollars")
    return None

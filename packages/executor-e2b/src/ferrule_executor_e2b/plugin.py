from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_executors() -> Factories:
    return {"e2b": "ferrule_executor_e2b:E2BExecutor"}

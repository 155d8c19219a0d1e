from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_executors() -> Factories:
    return {"local": "ferrule_executor_local:LocalPythonExecutor"}

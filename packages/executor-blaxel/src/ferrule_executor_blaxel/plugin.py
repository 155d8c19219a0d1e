from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_executors() -> Factories:
    return {"blaxel": "ferrule_executor_blaxel:BlaxelExecutor"}

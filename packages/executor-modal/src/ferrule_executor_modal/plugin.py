from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_executors() -> Factories:
    return {"modal": "ferrule_executor_modal:ModalExecutor"}

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_executors() -> Factories:
    return {"docker": "ferrule_executor_docker:DockerExecutor"}

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_executors() -> Factories:
    return {
        "local": "ferrule_executor_local:LocalPythonExecutor",
        "inprocess": "ferrule_executor_local:InProcessExecutor",
    }


@hookimpl
def register_tools() -> Factories:
    return {"python_interpreter": "ferrule_executor_local:PythonInterpreterTool"}

from same_names import Runs

import ferrule

tool_run, code_run = Runs(ferrule).tool_run, Runs(ferrule).code_run


def executor(imports: list[str]) -> ferrule.PythonExecutor:
    return ferrule.LocalPythonExecutor(imports, require_confinement=True)

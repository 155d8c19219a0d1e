import smolagents
from same_names import Runs

tool_run, code_run = Runs(smolagents).tool_run, Runs(smolagents).code_run

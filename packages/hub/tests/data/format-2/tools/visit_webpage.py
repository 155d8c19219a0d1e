# Saved by Ferrule. Saving to this folder again replaces this file.
from ferrule import VisitWebpageTool


def build_tool(**arguments):
    return VisitWebpageTool(**{'max_output_length': 1234} | arguments)

# Saved by Ferrule. Saving to this folder again replaces this file.
from ferrule import tool


@tool
def factorial(n: int) -> int:
    """Multiply down to one."""
    return n * factorial(n - 1) if n else 1


def build_tool():
    return factorial

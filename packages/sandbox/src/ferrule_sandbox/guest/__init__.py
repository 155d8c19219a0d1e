"""What runs inside a sandbox. Standard library only, CPython 3.9 or later, and relative imports: it is shipped whole."""

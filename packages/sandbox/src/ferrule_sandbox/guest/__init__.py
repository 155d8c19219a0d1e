"""What runs inside a sandbox. It is shipped whole, so: standard library only, CPython 3.9+, relative imports."""

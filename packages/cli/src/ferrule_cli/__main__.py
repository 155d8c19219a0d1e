"""`python -m ferrule_cli`."""

from ferrule_cli import main

if __name__ == "__main__":
    raise SystemExit(main())

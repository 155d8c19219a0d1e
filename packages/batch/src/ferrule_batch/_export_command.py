"""`ferrule export`."""

import argparse
import sys
from collections.abc import Callable

from ferrule.errors import ConfigurationError


def command(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Turn results or stored runs into chat-format JSONL for fine-tuning, or a run into a notebook."""
    add = parser.add_argument
    add("results", nargs="*", metavar="RESULTS", help="files that `ferrule eval` wrote (default: the stored runs)")
    add("--out", metavar="FILE", help="where to write (default: stdout)")
    add("--only-correct", action="store_true", help="only the results that were scored as correct")
    add("--store", metavar="URL", help="where runs are kept (default: FERRULE_STORE, else your data folder)")
    add("--run", action="append", default=[], metavar="ID", help="only this run; may be repeated")
    add("--format", choices=["transformers", "openai"], default="transformers", help="(default: transformers)")
    add("--notebook", action="store_true", help="write one stored run, named by its id, as a Jupyter notebook")
    return lambda args: _notebook(args) if args.notebook else _chats(args)


def _notebook(args: argparse.Namespace) -> int:
    from ferrule_batch._export import export_notebook

    if len(ids := [*args.results, *args.run]) != 1 or args.only_correct:
        raise ConfigurationError("A notebook holds one run: `ferrule export --notebook ID --out run.ipynb`.")
    export_notebook(_store_url(args), ids[0], args.out or sys.stdout.buffer)
    return 0


def _chats(args: argparse.Namespace) -> int:
    from ferrule_batch._export import export

    if args.results and args.store:
        raise ConfigurationError("Give results files or --store, not both.")
    sources = args.results or [_store_url(args)]
    out = args.out or sys.stdout.buffer
    count = export(sources, out, only_correct=args.only_correct, run_ids=args.run, format=args.format)
    print(f"Conversations exported: {count:,}", file=sys.stderr)
    return 0


def _store_url(args: argparse.Namespace) -> str:
    from ferrule.stores import store_from_environment
    from ferrule_cli import default_store

    return args.store or store_from_environment() or default_store()

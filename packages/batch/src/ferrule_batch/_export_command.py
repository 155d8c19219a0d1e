"""`ferrule export`."""

import argparse
import sys
from collections.abc import Callable

from ferrule.errors import ConfigurationError


def command(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Turn results or stored runs into chat-format JSONL for fine-tuning."""
    add = parser.add_argument
    add("results", nargs="*", metavar="RESULTS", help="files that `ferrule eval` wrote (default: the stored runs)")
    add("--out", metavar="FILE", help="where to write (default: standard output)")
    add("--only-correct", action="store_true", help="only the results that were scored as correct")
    add("--store", metavar="URL", help="where runs are kept (default: FERRULE_STORE, else your data folder)")
    add("--run", action="append", default=[], metavar="ID", help="only this run; may be repeated")
    add("--format", choices=["transformers", "openai"], default="transformers", help="(default: transformers)")
    return _run


def _run(args: argparse.Namespace) -> int:
    from ferrule.stores import store_from_environment
    from ferrule_batch._export import export
    from ferrule_cli import default_store

    if args.results and args.store:
        raise ConfigurationError("Give results files or --store, not both.")
    sources = args.results or [args.store or store_from_environment() or default_store()]
    out = args.out or sys.stdout.buffer
    count = export(sources, out, only_correct=args.only_correct, run_ids=args.run, format=args.format)
    print(f"Conversations exported: {count:,}", file=sys.stderr)
    return 0

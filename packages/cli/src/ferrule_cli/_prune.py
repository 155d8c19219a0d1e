"""`ferrule runs prune`: deletes the runs that nobody has touched for a while."""

import argparse
import re
import time

from ferrule.errors import ConfigurationError, RunBusy, RunNotFound, StoreError
from ferrule.stores import RunStore
from ferrule.utils import printable
from ferrule_cli._answers import print_json
from ferrule_cli._exit import ExitCode, tell

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AGE = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS)})?")


def add_prune_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("prune").add_argument
    add("--older-than", type=_age, metavar="AGE", help="the time since a run last changed, such as 30d, 12h or 2w")
    add("--include-paused", action="store_true", help="also the runs that wait for a person")
    add("--dry-run", action="store_true", help="print the ids and delete nothing")


def has_prune_arguments(args: argparse.Namespace) -> bool:
    return args.older_than is not None or args.include_paused or args.dry_run


def prune(store: RunStore, args: argparse.Namespace) -> int:
    if args.older_than is None or args.ids or args.limit:
        raise ConfigurationError("Runs are pruned by age alone: `ferrule runs prune --older-than 30d`.")
    cutoff = time.time() - args.older_than
    outcome: dict[str, list[str]] = {"deleted": [], "paused": [], "in_use": [], "failed": []}
    for run in reversed([run for run in store.runs() if run.updated < cutoff]):
        is_spared = run.state == "paused" and not args.include_paused
        fate = "paused" if is_spared else _delete_if_idle(store, run.run_id, cutoff, dry_run=args.dry_run)
        outcome[fate].append(run.run_id)
        if fate == "deleted" and not args.json:
            print(printable(run.run_id), flush=True)
    if args.json:
        print_json({"dry_run": args.dry_run, **outcome})
    tell(f"Runs {'that would be ' if args.dry_run else ''}deleted: {len(outcome['deleted']):,}")
    if outcome["paused"]:
        tell(f"Kept, since they are paused: {len(outcome['paused']):,}. --include-paused deletes them too.")
    if outcome["in_use"]:
        tell(f"Kept, since they are in use: {len(outcome['in_use']):,}")
    return ExitCode.FAILED if outcome["failed"] else ExitCode.OK


def _delete_if_idle(store: RunStore, run_id: str, cutoff: float, *, dry_run: bool) -> str:
    try:
        store.read(run_id)  # one that cannot be read may be worth a repair
        # It may have been resumed since it was listed.
        is_in_use = bool(store.held([run_id])) if dry_run else not store.delete_if_older(run_id, cutoff)
        if is_in_use:
            return "in_use"
    except RunBusy:
        return "in_use"
    except RunNotFound:
        pass
    except StoreError as error:
        tell(f"ferrule: {run_id} was kept. {error}")
        return "failed"
    return "deleted"


def _age(text: str) -> float:
    """In seconds. There is no "m": whoever meant months and got minutes would lose every run."""
    if not (age := _AGE.fullmatch(text.strip().lower())):
        raise argparse.ArgumentTypeError("give days, or a number and one of s, min, h, d and w, such as 12h")
    return float(age[1]) * _SECONDS[age[2] or "d"]

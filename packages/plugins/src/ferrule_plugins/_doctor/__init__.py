"""`ferrule doctor`: what works on this machine, and a fix for what does not."""

import argparse
import json
import platform
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial

from ferrule.errors import AgentError, ConfigurationError
from ferrule.utils import printable
from ferrule_cli import ExitCode, hide_secrets
from ferrule_plugins._doctor import executors, settings
from ferrule_plugins._doctor.finding import Finding

Report = dict[str, list[Finding]]

_REINSTALL = "Reinstall the package that offers this. If that does not help, report it with this output."


def doctor(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Check the sandbox, the plugins, the model's settings, Docker and the store."""
    parser.add_argument("--model", metavar="NAME:ID", help="as for `ferrule run`; no request is sent to it")
    parser.add_argument("--api-base", metavar="URL", help="the address of the model's server")
    parser.add_argument("--store", metavar="URL", help="(default: FERRULE_STORE, else your data directory)")
    parser.add_argument("--config", metavar="FILE", help="check the model and the store that this file names")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return _run


def _run(args: argparse.Namespace) -> int:
    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "System": lambda: [Finding("note", f"Python {platform.python_version()} on {platform.platform()}")],
        "Sandbox": executors.check_sandbox,
        "Plugins": settings.check_plugins,
        "Model": partial(settings.check_model, args),
        "Docker": executors.check_docker,
        "Store": partial(settings.check_store, args),
    }
    report = {title: list(map(_redacted, _findings_of(check))) for title, check in checks.items()}
    problems = sum(finding.status == "problem" for findings in report.values() for finding in findings)
    if args.json:
        print(json.dumps({title.lower(): list(map(asdict, findings)) for title, findings in report.items()}, indent=2))
    else:
        print(printable("\n".join(_lines(report))))
        print(f"\n{problems or 'No'} problem{'' if problems == 1 else 's'} found.")
    return ExitCode.FAILED if problems else ExitCode.OK


def _findings_of(check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """A check that fails does not keep the others from running."""
    try:
        yield from check()
    except (AgentError, ConfigurationError) as error:  # these end with their fix
        yield Finding("problem", str(error), _REINSTALL if isinstance(error.__cause__, ImportError) else "")
    except Exception as error:
        yield Finding("problem", f"The check failed with {type(error).__name__}: {error}", _REINSTALL)


def _redacted(finding: Finding) -> Finding:
    text, fix = (" ".join(hide_secrets(part).split()) for part in (finding.text, finding.fix))
    return replace(finding, text=text, fix=fix)


def _lines(report: Report) -> Iterator[str]:
    for title, findings in report.items():
        yield title
        for finding in findings:
            yield f"  {finding.status:<8} {finding.text}"
            if finding.fix:
                yield f"  {'':<8} {finding.fix}"

"""`ferrule ui`."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from platformdirs import user_data_path

from ferrule.agents import MultiStepAgent
from ferrule.errors import ConfigurationError
from ferrule.monitoring import LogLevel
from ferrule_cli import ExitCode, add_agent_arguments, build_agent, describe_files


def ui(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Chat with an agent in a web page.

    The address goes to stdout. Ctrl-C stops the server.
    """
    add_agent_arguments(parser)
    page = parser.add_argument_group("the page").add_argument
    page("--host", default="127.0.0.1", help="the address to listen on (default: this computer only)")
    page("--port", type=int, help="default: the first free one from 7860")
    page("--share", action="store_true", help="also publish it through Gradio's tunnel, to anyone with the link")
    page("--open", action="store_true", help="open it in your browser")
    page("--plan", action="store_true", help='start with "Review the plan first" ticked')
    page("--vision", action="store_true", help="show uploaded images to the model")
    page("--uploads", metavar="FOLDER", help="where uploads are kept (default: in your data folder)")
    page("--no-uploads", action="store_true", help="take no files")
    page("--no-stream", action="store_true", help="show whole replies instead of tokens")
    return _serve


def _serve(args: argparse.Namespace) -> int:
    from ferrule_ui_gradio._server import LOOPBACK
    from ferrule_ui_gradio._ui import GradioUI

    if args.port is not None and not 0 < args.port < 65536:
        raise ConfigurationError(f"--port must be from 1 to 65535, not {args.port}.")
    is_public = args.share or args.host not in LOOPBACK
    if is_public and not args.folder:
        args.no_folder = True  # strangers get the working folder only if it is named
    review_plans, args.plan = args.plan, None  # the agent plans only while the page's box is ticked
    # Hidden, so that it stays out of the code's reach when the agent's folder is the home folder.
    uploads = None if args.no_uploads else args.uploads or user_data_path("ferrule", appauthor=False) / ".uploads"
    with build_agent(args, verbosity_level=LogLevel.OFF) as agent:
        if isinstance(agent, MultiStepAgent):
            agent.stream_outputs = hasattr(agent.model, "generate_stream") and not args.no_stream
        options = {"review_plans": review_plans, "send_images": args.vision}
        with GradioUI(agent, uploads, prepare_task=lambda task: describe_files(task, args), **options) as page:
            place = {"server_name": args.host, "server_port": args.port, "inbrowser": args.open}
            try:
                _, local, public = page.launch(args.share, prevent_thread_lock=True, quiet=True, **place)
            except OSError as error:
                where = f"{args.host}:{args.port}" if args.port else args.host
                raise ConfigurationError(f"Cannot listen on {where}: choose another --port or --host.") from error
            print(public or local, flush=True)
            reach = "Anyone who can reach it can use this agent" if is_public else "Only this computer can reach it"
            print(f"{reach}. Ctrl-C stops it.", file=sys.stderr)
            with suppress(KeyboardInterrupt):
                while True:
                    time.sleep(1)
    return ExitCode.OK

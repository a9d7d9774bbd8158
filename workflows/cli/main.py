"""The command line's entry point. Its imports are lazy, so that its signal handlers are installed first."""

import gc
import os
import signal
import sys
lazy import logging
lazy from collections.abc import Sequence
lazy from typing import Any

from highband.workflows.cluster.signals import interrupt_on_signals
lazy from highband.pipeline.errors import HighbandError
lazy from highband.workflows.cli import calling, printing
lazy from highband.workflows.cli.arguments import build_parser
lazy from highband.workflows.cluster import prefork

INTERRUPTED_EXIT_STATUS = 130  # the shell's status for Ctrl-C

# For each command that may start a cluster, a module that imports its tasks. The fork server preloads it.
TASK_MODULES = {
    "certainty": "highband.workflows.commands.certainty.command",
    "demo": "highband.workflows.commands.demo.command",
    "evaluate": "highband.workflows.commands.evaluate.command",
    "extend": "highband.workflows.commands.extend.batch",
    "prepare": "highband.workflows.commands.prepare.command",
    "run": "highband.workflows.runs.command",
    "train": "highband.workflows.commands.train.command",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default the process's own, and return its exit status."""
    try:
        with interrupt_on_signals():
            return _run_command(arguments)
    except KeyboardInterrupt:
        print("highband: interrupted: the same command resumes", file=sys.stderr)
        return INTERRUPTED_EXIT_STATUS


def run_program() -> int:
    """Run `main` as the whole process. A signal during the interpreter's shutdown then kills it without a traceback."""
    # Workers start as `python -c`, which would import a `signal.py` or `numpy.py` from the working directory.
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        exit_status = main()
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        gc.freeze()  # skips the final garbage collection of every module
    if exit_status == INTERRUPTED_EXIT_STATUS:  # a half-started cluster would print tracebacks during shutdown
        logging.disable()
        sys.unraisablehook = lambda details: None
    return exit_status


def _run_command(arguments: Sequence[str] | None) -> int:
    options = vars(build_parser().parse_args(arguments))
    command = options.pop("command")
    is_json = options.pop("json", False)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # blocks are too small to benefit from threads
    is_whole_process = arguments is None
    try:
        if is_whole_process and command in TASK_MODULES:
            result = _call_with_fork_server(command, options)
        else:
            result = calling.call_command(command, **options)
    except (HighbandError, OSError) as error:
        print(f"highband: {printing.format_error(error)}", file=sys.stderr)
        return 1
    if result is not None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is not an error
        print(printing.format_json(result) if is_json else printing.format_result(command, result), flush=True)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    return int(calling.has_failure(command, result, is_followed=options.get("follow", False)))


def _call_with_fork_server(command: str, options: dict[str, Any]) -> Any:
    """Call `command` with the fork server enabled. Start the server first, unless a local cluster is unlikely."""
    with prefork.enable_fork_server(TASK_MODULES[command]):
        if command != "extend" and "cluster" not in options:
            prefork.start_fork_server()
        return calling.call_command(command, **options)

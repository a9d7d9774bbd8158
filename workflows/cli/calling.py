"""Calling the function in `highband.workflows` that has a command's name."""

import signal
from typing import Any

from highband import workflows
from highband.pipeline.errors import HighbandError
lazy from highband.workflows.submission.commands import submit_workflow
lazy from highband.workflows.submission.options import SubmitOptions


def call_command(command: str, **options: Any) -> Any:
    """Return the result of `command` with the parsed `options`."""
    if "overrides" in options:
        options["overrides"] = dict(map(_parse_assignment, options["overrides"]))
    if command == "submit":  # the function returns only the job's id
        return submit_workflow(SubmitOptions.from_arguments(options))
    if command == "extend" and options["output"] == "-":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a reader that closes the pipe is not an error
    return getattr(workflows, command)(**options)


def has_failure(command: str, result: Any, is_followed: bool) -> bool:
    """Return whether `result` holds a failure that the exit status must show. `is_followed` is ``--follow``."""
    if command == "status":
        return is_followed and any(state["status"] != "finished" for state in result)
    return command != "info" and isinstance(result, dict) and bool(result.get("failed"))


def _parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise HighbandError(f"--set must have the form NAME=VALUE, got {text!r}")
    return name, value

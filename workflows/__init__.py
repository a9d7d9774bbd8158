"""Each command as a function. Those that compute accept `cluster` and `workers`, or a `distributed.Client`.

Commands are imported on first use, so that extending one file imports no Dask.
"""

lazy from highband.workflows.cluster.approval import approve
lazy from highband.workflows.cluster.connection import connect
lazy from highband.workflows.commands.certainty.command import certainty
lazy from highband.workflows.commands.demo.command import demo
lazy from highband.workflows.commands.evaluate.command import evaluate
lazy from highband.workflows.commands.extend.command import extend
lazy from highband.workflows.commands.info.command import info
lazy from highband.workflows.commands.prepare.command import prepare
lazy from highband.workflows.commands.train.command import train
lazy from highband.workflows.runs.command import run
lazy from highband.workflows.submission.commands import cancel, status, submit

__all__ = [
    "approve",
    "cancel",
    "certainty",
    "connect",
    "demo",
    "evaluate",
    "extend",
    "info",
    "prepare",
    "run",
    "status",
    "submit",
    "train",
]

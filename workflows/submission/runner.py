"""The process that runs a submitted workflow, as a child of the scheduler."""

import os
import pickle
import sys
import threading

from distributed import Client, Security

from highband.pipeline.errors import HighbandError
from highband.workflows.cluster.signals import interrupt_on_signals
from highband.workflows.execution import open_job
from highband.workflows.runs.command import execute_plan
from highband.workflows.runs.plans import Plan
from highband.workflows.submission.registry import Submission


def main() -> None:
    """Run the pickled `Submission` on standard input."""
    submission: Submission = pickle.load(sys.stdin.buffer)
    plan: Plan = pickle.loads(submission.pickled_loader)()
    threading.Thread(target=_exit_with_scheduler, daemon=True).start()
    if os.path.isdir(plan.working_directory):
        os.chdir(plan.working_directory)
    address = submission.scheduler_address
    security = Security(require_encryption=address.startswith("tls"), **submission.tls)
    try:
        with (
            interrupt_on_signals(),
            Client(address, security=security, set_as_default=False) as client,
            open_job(plan.title, client, job_id=submission.job_id) as job,
        ):
            job.reporter.publish_through(client)  # so that `status` shows even a failure before the first graph
            execute_plan(job, plan)
    except (HighbandError, OSError, KeyboardInterrupt) as error:
        sys.exit(f"highband job {submission.job_id}: {error}")


def _exit_with_scheduler() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the scheduler's end of the pipe closes, however it dies
    os._exit(1)


if __name__ == "__main__":
    main()

"""Restricting tasks to a number of the cluster's workers.

Dask's loose restrictions survive a worker's death, but idle workers steal the tasks. Its strict ones hold, but leave a
task waiting forever once its workers have died. So tasks are restricted strictly, and reassigned when that happens.
"""

from contextlib import AbstractContextManager

import dask
from distributed import Scheduler

from highband.workflows.cluster import compat

LIMIT_ANNOTATION = "highband_worker_limit"
UNASSIGNED_ADDRESS = "inproc://unassigned"  # no worker has it, so a task waits for `reassign_tasks`


def restrict_tasks(addresses: list[str], worker_limit: int) -> AbstractContextManager[None]:
    """Return a context whose submitted tasks run only on `addresses`, or on at most `worker_limit` successors."""
    return dask.annotate(workers=addresses or [UNASSIGNED_ADDRESS], **{LIMIT_ANNOTATION: worker_limit})


def reassign_tasks(addresses: list[str], dask_scheduler: Scheduler) -> None:
    """On the scheduler, move the restricted tasks that have no worker left to the first of `addresses`."""
    compat.reassign_unrunnable_tasks(
        dask_scheduler, lambda annotations: addresses[: annotations.get(LIMIT_ANNOTATION, 0)]
    )

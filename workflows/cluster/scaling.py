"""Fixed and adaptive scaling of a cluster's worker count."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from highband.workflows.cluster.config import AdaptiveConfig

# Dask requests one worker for each `target_duration` of queued work, and retires one that has been idle at
# `wait_count` consecutive checks, a second apart. Its default of five seconds would leave an EM iteration to a few
# workers, and its default of three checks would retire them between two stages.
ADAPTIVE_OPTIONS = {"target_duration": "1s", "wait_count": 30}

# Dask would permanently remove a worker that takes over 15 seconds to restart, as it may when memory is short.
RESTART_TIMEOUT_CONFIG = {"distributed.deploy.lost-worker-timeout": "365 days"}


@contextmanager
def scale_cluster(cluster: Any, worker_count: int | None, adapt: AdaptiveConfig | None) -> Iterator[Any]:
    """Return a context that scales `cluster`, of any Dask class, by `adapt` or to `worker_count`, and closes it."""
    with cluster:
        if adapt:
            cluster.adapt(minimum=adapt.minimum, maximum=adapt.maximum)
        elif worker_count:
            cluster.scale(worker_count)
        yield cluster

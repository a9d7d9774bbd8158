"""The options of `submit`, `status` and `cancel`."""

from typing import Annotated

from highband.workflows.options import ClusterOptions, describe_option
from highband.workflows.runs.options import OverridesOption, WorkflowOption


class SubmitOptions(ClusterOptions, frozen=True, kw_only=True):
    """The options of `submit`."""

    workflow: WorkflowOption
    overrides: OverridesOption = None


class StatusOptions(ClusterOptions, frozen=True, kw_only=True):
    """The options of `status`."""

    job: Annotated[str | None, describe_option("a job's id; default: every job", positional=True)] = None
    follow: Annotated[bool, describe_option("show progress until the job, or every job, ends")] = False


class CancelOptions(ClusterOptions, frozen=True, kw_only=True):
    """The options of `cancel`."""

    job: Annotated[str, describe_option("a job's id", positional=True)]

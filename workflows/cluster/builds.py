"""Build ids, which show whether another machine runs the same highband code as this one."""

from functools import cache
from importlib.resources import files
from pathlib import Path

import highband
from highband.storage.checksums import compute_checksum

NOT_INSTALLED = "none"  # the build id of a machine that cannot import this module


@cache
def compute_build_id() -> str:
    """Return the build id: the version and a checksum of the source, since two checkouts may share a version."""
    directories = [Path(str(files(f"highband.{layer}"))) for layer in ("pipeline", "storage", "workflows")]
    sources = (path.read_bytes() for directory in directories for path in sorted(directory.rglob("*.py")))
    return f"{highband.__version__}+{compute_checksum(sources, 'sha256')[:8]}"


def describe_mismatch(machine: str, build_id: str) -> str | None:
    """Return an error message if `build_id`, which `machine` reported, differs from this process's; otherwise None."""
    if build_id == NOT_INSTALLED:
        return f"{machine} has no highband, or an old one: install {compute_build_id()} there, and restart it"
    if build_id != compute_build_id():
        return f"{machine} has highband {build_id}, expected {compute_build_id()}: install that, and restart it"
    return None

"""One writer for each output, and a hidden work directory beside it that outlives a killed run."""

import errno
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

lazy import filelock

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.outputs.cache_keys import compute_identifier
from highband.storage.outputs.cleanup import remove_scratch_files
from highband.storage.outputs.status import check_writable

LOCK_NAME = "highband-lock"
WORK_SUFFIX = ".highband-work"
LEASE_PATTERN = re.compile(rf"{LOCK_NAME}(?:\.(?P<term>\d+))?")
HEARTBEAT_SECONDS = 2.0
MAX_MISSED_HEARTBEATS = 4  # after which a lease has expired
LOCK_TIMEOUT_SECONDS = 1.0
UNSUPPORTED_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
MAX_NAME_BYTES = 200  # of an output's name, if its work directory's name is to contain it


class OutputLockedError(HighbandError):
    """Another run is writing the output."""

    def __str__(self) -> str:
        return f"{self.args[0]}: another run is writing it: wait for that run, or choose another output"


def get_work_directory(output: str) -> str:
    """Return the work directory of `output`: beside its link target, so that all links share it, or inside a root."""
    output = paths.resolve_links(output)
    if paths.is_root(output):
        return paths.join(output, WORK_SUFFIX)
    name = paths.get_name(output)
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = compute_identifier(name)
    return paths.join(paths.get_parent(output), f".{name}{WORK_SUFFIX}")


def get_lock_url(work_directory: str) -> str:
    """Return the URL of the file that exists while `work_directory` is locked. Workers check that they can see it."""
    return paths.join(work_directory, LOCK_NAME)


@contextmanager
def lock_output(output: str, work_directory: str | None = None) -> Iterator[str]:
    """Lock `output` against other runs, with a file lock or, where the file system has none, a lease.

    Parameters
    ----------
    output
        Path or URL of the output.
    work_directory
        The directory of the lock and of scratch files. The default is `get_work_directory` of `output`.

    Yields
    ------
    str
        The work directory. Its scratch files are removed if the block succeeds, and otherwise kept for resuming.

    Raises
    ------
    OutputLockedError
        If another run holds the lock.
    """
    paths.reject_read_only_protocol(output)
    work_directory = work_directory or get_work_directory(output)
    with ExitStack() as stack:
        stack.callback(paths.remove_empty_directory, work_directory)
        try:
            check_writable(get_lock_url(work_directory))
            has_file_lock = paths.is_local(work_directory) and _acquire_file_lock(stack, work_directory, output)
            is_lost = None if has_file_lock else stack.enter_context(_hold_lease(work_directory, output))
        except paths.WriteError as error:
            raise paths.WriteError(output, error.reason, error.code) from error
        yield work_directory
        if is_lost and is_lost():
            raise HighbandError(f"{output}: another run took it over while this one was stalled: run again")
        remove_scratch_files(work_directory)


def _acquire_file_lock(stack: ExitStack, work_directory: str, output: str) -> bool:
    """Hold the operating system's lock until `stack` closes. Return False if the file system has no locks."""
    lock = filelock.FileLock(get_lock_url(work_directory), thread_local=False, fallback_to_soft=False)
    try:
        stack.enter_context(lock.acquire(timeout=LOCK_TIMEOUT_SECONDS))
    except filelock.Timeout:
        raise OutputLockedError(output) from None
    except NotImplementedError:
        return False
    except OSError as error:
        if error.errno in UNSUPPORTED_ERRORS:
            return False
        raise paths.WriteError(output, error.strerror or str(error), error.errno) from error
    stack.callback(paths.remove_file, get_lock_url(work_directory))
    return True


@contextmanager
def _hold_lease(work_directory: str, output: str) -> Iterator[Callable[[], bool]]:
    """Hold a lease, which is a file that its holder keeps rewriting. Yield a test of whether it has been lost."""
    holder = uuid.uuid4().hex
    term = _acquire_lease(work_directory, output, holder)
    lease_url = _get_lease_url(work_directory, term)
    released = threading.Event()

    def is_lost() -> bool:
        # A successor may have finished already, and a later run have started with the same term.
        return not _is_held_by(lease_url, holder) or paths.exists(_get_lease_url(work_directory, term + 1))

    def renew_lease() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError, HighbandError):  # the next heartbeat may succeed
                if is_lost():
                    return
                paths.write_bytes(lease_url, _create_heartbeat(holder))

    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        yield is_lost
    finally:
        released.set()
        renewal_thread.join()
        if not is_lost():
            for earlier_term in range(term + 1):
                paths.remove_file(_get_lease_url(work_directory, earlier_term))


def _acquire_lease(work_directory: str, output: str, holder: str) -> int:
    """Acquire the lease for `holder`, and return its term.

    An expired lease is neither removed nor overwritten, which two runs could both do. It is succeeded by the next
    term's file, which only one run can create.
    """
    leases = filter(None, map(LEASE_PATTERN.fullmatch, paths.list_files_recursively(work_directory)))
    last_term = max((int(lease["term"] or 0) for lease in leases), default=None)
    # Fail now, and not after the work, if files may not be removed.
    paths.remove_file(paths.join(work_directory, paths.create_temporary_name()))
    if last_term is None:
        _create_lease(get_lock_url(work_directory), output, holder)
        return 0
    last_url, next_url = (_get_lease_url(work_directory, term) for term in (last_term, last_term + 1))
    heartbeat = _read_heartbeat(last_url)
    for _ in range(MAX_MISSED_HEARTBEATS):
        time.sleep(HEARTBEAT_SECONDS)
        if _read_heartbeat(last_url) != heartbeat:
            raise OutputLockedError(output)
    _create_lease(next_url, output, holder)
    if _read_heartbeat(last_url) != heartbeat:  # its holder has resumed, or another run has finished meanwhile
        paths.remove_file(next_url)
        raise OutputLockedError(output)
    if not paths.exists(get_lock_url(work_directory)):
        paths.write_bytes(get_lock_url(work_directory), b"")
    return last_term + 1


def _create_lease(url: str, output: str, holder: str) -> None:
    """Create the lease file `url`, which must not exist.

    The file's content decides, not the reply: S3 may answer 500 after a PUT took effect, and then refuse the retry.
    """
    try:
        paths.write_exclusively(url, _create_heartbeat(holder))
    except paths.WriteError as error:
        if error.code == errno.ENOSYS:
            reason = "its server does not support conditional writes (If-None-Match), which lock an output"
            remedy = "upgrade the server, or write to a directory and upload it"
            raise paths.WriteError(url, f"{reason}: {remedy}") from error
        if not paths.exists(url):
            raise
    if not _is_held_by(url, holder):
        raise OutputLockedError(output)


def _get_lease_url(work_directory: str, term: int) -> str:
    return f"{get_lock_url(work_directory)}.{term}" if term else get_lock_url(work_directory)


def _create_heartbeat(holder: str) -> bytes:
    return f"{holder} {uuid.uuid4().hex}".encode()


def _read_heartbeat(url: str) -> bytes | None:
    with suppress(FileNotFoundError):
        return paths.read_bytes(url)
    return None


def _is_held_by(url: str, holder: str) -> bool:
    return (_read_heartbeat(url) or b"").startswith(holder.encode())

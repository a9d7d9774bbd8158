"""Conversion of SIGINT and SIGTERM to a `KeyboardInterrupt` that cannot be lost.

A signal handler runs in whatever Python code the main thread is executing. If that is a garbage-collection callback,
`__del__`, a weakref callback or a callback from C, the interpreter discards the handler's exception; a library's bare
``except`` does the same. So a timer checks that the exception still exists, and raises a new one if it does not.
Cleanup code is not interrupted again, because the exception exists for as long as it propagates.
"""

import gc
import signal
import sys
from contextlib import contextmanager
lazy from collections.abc import Iterator

FIRST_CHECK_SECONDS = 0.001
CHECK_INTERVAL_SECONDS = 0.5


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Return a context that ends with `KeyboardInterrupt` if the process receives SIGINT or SIGTERM within it.

    Enter it in the main thread. SIGINT stays ignored if it was, as in a shell's background job. After the first
    signal the context uses SIGALRM and the real-time interval timer.
    """
    is_interrupted = False

    class SignalInterrupt(KeyboardInterrupt):
        """A signal within this context, as distinct from any interrupt that an earlier one left in memory."""

    def raise_interrupt(signal_number: int, frame: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        signal.signal(signal.SIGALRM, raise_if_discarded)
        signal.setitimer(signal.ITIMER_REAL, FIRST_CHECK_SECONDS, CHECK_INTERVAL_SECONDS)
        raise SignalInterrupt

    def raise_if_discarded(signal_number: int, frame: object) -> None:
        gc.collect()  # a discarded exception may be in a reference cycle
        if SignalInterrupt not in map(type, gc.get_referrers(SignalInterrupt)):
            raise_interrupt(signal_number, frame)

    def report_unraisable(details: sys.UnraisableHookArgs) -> None:
        if not is_interrupted:  # an interrupted callback may also fail its next call, as Dask's GC monitor does
            previous_hook(details)

    previous_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)}
    previous_hook = sys.unraisablehook
    try:
        sys.unraisablehook = report_unraisable
        signal.signal(signal.SIGTERM, raise_interrupt)
        if previous_handlers[signal.SIGINT] is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, raise_interrupt)
        yield
    finally:
        if is_interrupted:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        sys.unraisablehook = previous_hook
        if is_interrupted:  # also if the block returned, or raised another exception, as an interrupted import may
            raise KeyboardInterrupt

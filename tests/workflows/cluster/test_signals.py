"""SIGINT and SIGTERM end the program, wherever their handler happens to run."""

import ctypes
import gc
import signal
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from pathlib import Path

import pytest

from highband.workflows.cluster.signals import CHECK_INTERVAL_SECONDS, interrupt_on_signals


def send_signal_in_gc_callback(send_signal):
    gc.callbacks.append(lambda phase, info: (gc.callbacks.pop(), send_signal()))
    gc.collect()


def send_signal_in_finalizer(send_signal):
    type("Finalized", (), {"__del__": lambda self: send_signal()})()


def send_signal_in_weakref_callback(send_signal):
    weakref.finalize(set(), send_signal)


def send_signal_in_c_callback(send_signal):
    ctypes.CFUNCTYPE(None)(send_signal)()


def send_signal_in_bare_except(send_signal):
    with suppress(BaseException):
        send_signal()


def send_signal_in_reference_cycle(send_signal):
    gc.disable()
    try:
        send_signal()
    except BaseException as error:
        error.cycle = error


def run_until_interrupted(discard_signal, signal_number):
    """Print the progress of a block that would run for a minute. It must be interrupted, and clean up only once."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal, however the tests were started
    try:
        with interrupt_on_signals():
            try:
                discard_signal(lambda: signal.raise_signal(signal_number))
                time.sleep(60)
                print("completed")
            finally:
                time.sleep(CHECK_INTERVAL_SECONDS * 1.2)
                print("cleaned up")
    except KeyboardInterrupt:
        print("interrupted")


def run_in_interpreter(call):
    """Run `call` in a new process, because pytest-timeout also uses SIGALRM."""
    source = f"import runpy; globals().update(runpy.run_path({str(Path(__file__))!r})); {call}"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


@pytest.mark.parametrize(
    ("discard_signal", "signal_number"),
    [
        (send_signal_in_gc_callback, signal.SIGTERM),
        (send_signal_in_gc_callback, signal.SIGINT),
        (send_signal_in_finalizer, signal.SIGTERM),
        (send_signal_in_weakref_callback, signal.SIGINT),
        (send_signal_in_c_callback, signal.SIGTERM),
        (send_signal_in_bare_except, signal.SIGINT),
        (send_signal_in_reference_cycle, signal.SIGTERM),
    ],
)
def test_discarded_interrupt_is_raised_again(discard_signal, signal_number):
    output = run_in_interpreter(f"run_until_interrupted({discard_signal.__name__}, {signal_number:d})")
    assert output == ["cleaned up", "interrupted"]


def keep_interrupt():
    errors = []
    with pytest.raises(KeyboardInterrupt), interrupt_on_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt as error:
            errors.append(error)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_stored_interrupt_is_raised_on_exit():
    run_in_interpreter("keep_interrupt()")


def test_ignored_sigint_stays_ignored_and_handlers_are_restored():
    previous_sigint_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    expected = signal.getsignal(signal.SIGTERM), sys.unraisablehook
    try:
        with interrupt_on_signals():
            assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, previous_sigint_handler)
    assert (signal.getsignal(signal.SIGTERM), sys.unraisablehook) == expected

"""Running coroutines concurrently, and from synchronous code."""

import asyncio
import gc
import signal
import sys
from contextlib import contextmanager

import pytest

from highband import HighbandError
from highband.workflows.execution.concurrency import gather, map_concurrently, run_coroutine


def run(coroutine):
    return run_coroutine(coroutine, poll=lambda: None)


def run_in_outer_loop(coroutine):
    """Call `run` as a Jupyter cell does, and check that the outer loop still works."""

    async def run_cell():
        task = asyncio.current_task()
        try:
            return run(coroutine)
        finally:
            await asyncio.sleep(0)
            assert asyncio.current_task() is task

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.get_loop().run_until_complete(run_cell())


@pytest.fixture
def interrupt_handler():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("interrupt_handler")
@pytest.mark.parametrize("runner", [run, run_in_outer_loop])
@pytest.mark.parametrize("location", ["task", "loop"])
def test_interrupt_is_immediate_and_unwinds_inside_out(runner, location):
    log = []

    @contextmanager
    def log_exit(name):
        try:
            yield
        finally:
            log.append(name)

    async def wait_forever():
        with log_exit("sibling"):
            await asyncio.Event().wait()

    async def interrupt():
        with log_exit("leaf"):
            if location == "loop":
                asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
                await asyncio.Event().wait()
            signal.raise_signal(signal.SIGINT)
            log.append("continued")

    async def nest(depth):
        with log_exit(depth):
            await (gather(nest(depth - 1)) if depth else gather(wait_forever(), interrupt()))

    with pytest.raises(KeyboardInterrupt):
        runner(nest(3))
    assert set(log[:2]) == {"leaf", "sibling"}
    assert log[2:] == [0, 1, 2, 3]


@pytest.mark.usefixtures("interrupt_handler")
def test_interrupt_in_gc_callback_is_raised():
    def send_signal(phase, info):
        gc.callbacks.remove(send_signal)
        signal.raise_signal(signal.SIGINT)

    async def collect_and_wait():
        gc.callbacks.append(send_signal)
        gc.collect()
        await asyncio.sleep(60)
        pytest.fail("the interrupt was lost")

    previous_hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        run(collect_and_wait())
    assert sys.unraisablehook is previous_hook


def test_task_without_wakeup_is_closed():
    log = []

    class LostWakeup(asyncio.Future):
        def cancel(self, msg=None):
            return False

    async def wait_forever():
        try:
            await LostWakeup()
        finally:
            log.append("closed")

    with pytest.raises(ZeroDivisionError):
        run_coroutine(wait_forever(), poll=lambda: 1 / 0)
    assert log == ["closed"]


def test_first_error_is_raised_without_group():
    async def fail(message):
        raise HighbandError(message) from OSError("cause")

    with pytest.raises(HighbandError, match="first") as caught:
        run(gather(gather(fail("first"), fail("second"))))
    assert str(caught.value.__cause__) == "cause"


def test_map_keeps_order_and_follows_limit():
    running = set()
    running_counts = []

    async def negate(number):
        running.add(number)
        running_counts.append(len(running))
        for _ in range(1 + number % 3 * 5):
            await asyncio.sleep(0)
        running.remove(number)
        return -number

    results = run(map_concurrently(negate, range(30), lambda: 2 if len(running_counts) < 10 else 5))
    assert results == [-number for number in range(30)]
    assert (max(running_counts[:10]), max(running_counts)) == (2, 5)


def test_map_stops_drawing_after_error():
    items = iter(range(10))

    async def fail(number):
        raise HighbandError(f"item {number}")

    with pytest.raises(HighbandError, match="item 0"):
        run(map_concurrently(fail, items, lambda: 5))
    assert next(items) == 1

"""Running coroutines: concurrently, and from synchronous code.

The first failure cancels its siblings and is raised as itself, never within an `ExceptionGroup`.
"""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any

from highband.workflows.cluster import compat

POLL_INTERVAL_SECONDS = 0.1
MAX_CLEANUP_ITERATIONS = 100  # of the event loop; each level of nested task groups takes about three


async def gather(*coroutines: Coroutine[Any, Any, Any]) -> list[Any]:
    """Run `coroutines` concurrently, and return their results in order."""
    async with _open_task_group() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
    return [task.result() for task in tasks]


async def map_concurrently[T, R](
    function: Callable[[T], Coroutine[Any, Any, R]], items: Iterable[T], get_limit: Callable[[], int]
) -> list[R]:
    """Return ``await function(item)`` for each of `items`, in order, with at most ``get_limit()`` calls in progress.

    An item is drawn only when its call can start. The limit may change, and is read again whenever a call ends.
    """
    results: dict[int, R] = {}
    call_ended = asyncio.Event()

    async def process_item(index: int, item: T) -> None:
        results[index] = await function(item)
        call_ended.set()

    async with _open_task_group() as group:
        for index, item in enumerate(items):
            task = group.create_task(process_item(index, item), eager_start=True)
            if task.done():
                task.result()  # a failure before the first `await` must stop the loop too
            while index + 1 - len(results) >= get_limit():
                call_ended.clear()
                await call_ended.wait()
    return [results[index] for index in range(len(results))]


def run_coroutine[T](coroutine: Coroutine[Any, Any, T], poll: Callable[[], None]) -> T:
    """Return the result of `coroutine`, run on a new event loop in this thread. `poll` may raise to stop it.

    `asyncio.run` would defer Ctrl-C to the next ``await``, which may be an hour of synchronous work away, and refuses
    to run in Jupyter. Here `KeyboardInterrupt` is raised at once, and every task then leaves its ``with`` blocks.
    """
    with (
        compat.suspend_running_loop(),
        _catch_discarded_interrupts() as was_interrupted,
        closing(asyncio.new_event_loop()) as loop,
    ):
        try:
            main_task = loop.create_task(coroutine)
            main_task.add_done_callback(lambda _: loop.stop())
            while not main_task.done():
                timer = loop.call_later(POLL_INTERVAL_SECONDS, loop.stop)
                loop.run_forever()
                timer.cancel()
                if was_interrupted.is_set():
                    raise KeyboardInterrupt
                if not main_task.done():
                    poll()
            return main_task.result()
        finally:
            _cancel_tasks(loop)


@asynccontextmanager
async def _open_task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Yield a `TaskGroup` that raises its first exception in place of a group."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        first_error = errors.exceptions[0]
        raise first_error from first_error.__cause__


@contextmanager
def _catch_discarded_interrupts() -> Iterator[threading.Event]:
    """Yield an event that is set if Python discards a `KeyboardInterrupt`, as in Dask's garbage-collection callback."""
    was_discarded = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # only the main thread receives signals
        yield was_discarded
        return

    def report_unraisable(details: sys.UnraisableHookArgs) -> None:
        if details.exc_type is KeyboardInterrupt:  # the command line raises its own subclass again itself
            was_discarded.set()
        else:
            previous_hook(details)

    previous_hook, sys.unraisablehook = sys.unraisablehook, report_unraisable
    try:
        yield was_discarded
    finally:
        sys.unraisablehook = previous_hook


def _cancel_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Cancel the unfinished tasks of `loop`, and run it until they have unwound."""
    loop.set_exception_handler(lambda loop, context: None)  # the exception that ended the run is being raised
    for task in asyncio.all_tasks(loop):
        task.cancel()
    for _ in range(MAX_CLEANUP_ITERATIONS):
        if not asyncio.all_tasks(loop):
            return
        loop.stop()
        with suppress(KeyboardInterrupt):  # each enclosing task group raises it again
            loop.run_forever()
    for task in asyncio.all_tasks(loop):  # an interrupt within the loop's own code can drop a task's wake-up
        if coroutine := task.get_coro():
            coroutine.close()

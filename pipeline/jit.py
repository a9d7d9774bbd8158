"""Lazy compilation of numerical kernels with numba."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

lazy import numba

FAST_MATH_FLAGS = {"reassoc", "contract", "arcp", "nsz", "afn"}  # all but those that assume no NaN or infinity


def compile_lazily[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` so that its first call imports numba and compiles it. A single-file `extend` needs neither.

    The machine code is cached beside the source, or else in the user's cache directory. If the cache is corrupt or
    cannot be written, as in a read-only container or on a full disk, the process compiles without it.
    """
    dispatcher: Any = None

    def create_dispatcher(cache: bool) -> Any:
        njit = partial(numba.njit, function, nogil=True, fastmath=FAST_MATH_FLAGS, error_model="numpy")
        try:
            return njit(cache=cache)
        except RuntimeError:  # numba found no writable cache directory
            return njit(cache=False)

    @wraps(function)
    def call_kernel(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal dispatcher
        current = dispatcher = dispatcher or create_dispatcher(cache=True)
        try:
            return current(*args, **kwargs)
        except Exception as error:
            # A corrupt cache raises any exception, before the signature is compiled; a failed write raises `OSError`.
            # Anything else came from the running kernel, which may have modified its arguments and must not be rerun.
            if not isinstance(error, OSError) and tuple(map(numba.typeof, args)) in current.signatures:
                raise
        with suppress(OSError):
            create_dispatcher(cache=True).recompile()  # empties the index, so that the next process rebuilds the cache
        dispatcher = create_dispatcher(cache=False)
        return dispatcher(*args, **kwargs)

    return call_kernel

"""The network's first-order linear recurrence, as a parallel scan in NumPy."""

from highband.pipeline.dsp.fast_ops import make_scalar
from highband.pipeline.typing import Array

DENORMAL_GUARD = make_scalar(1e-15)  # keeps products of decays out of the denormal range, where arithmetic is slow
MAX_SEQUENTIAL_FRAMES = 8  # up to this length, a sequential loop needs the fewest NumPy calls


def scan_recurrence(decay: Array, inputs: Array, initial: Array) -> Array:
    """Compute ``h[t] = decay[t] * h[t - 1] + inputs[t]`` for all t, in place.

    Two steps of the recurrence compose into one step of the same form. So the odd frames are a recurrence of half the
    length, and each even frame follows from the odd frame before it.

    Parameters
    ----------
    decay, inputs : (frame, ...)
    initial : (...)
        ``h[-1]``.

    Returns
    -------
    (frame, ...)
        `inputs`, overwritten with h.
    """
    states = inputs
    if len(states) <= MAX_SEQUENTIAL_FRAMES:
        previous = initial
        for frame in range(len(states)):
            state = states[frame]
            state += decay[frame] * previous
            previous = state
        return states
    even = slice(0, len(states) - 1, 2)
    odd = slice(1, None, 2)
    composed_decay = decay[odd] * decay[even] + DENORMAL_GUARD
    states[odd] = scan_recurrence(composed_decay, decay[odd] * states[even] + states[odd], initial)
    states[0] += decay[0] * initial
    states[2::2] += decay[2::2] * states[1:-1:2]
    return states

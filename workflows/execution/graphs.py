"""Functions that build Dask graphs. None of them computes, or needs a cluster."""

import math
import operator
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

lazy from dask.bag import Bag
lazy from dask.delayed import Delayed
lazy from dask.highlevelgraph import HighLevelGraph
lazy from dask.task_spec import List, Task, TaskRef

from highband.storage.paths import bind_passwords

FAN_IN = 16  # terms that one task adds


def build_task(name: str, function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Return the lazy value of ``function(*arguments)``, which the dashboard shows as `name`.

    An argument that is a `Delayed`, or a list that holds some, is computed first. Unlike `dask.delayed`, this neither
    traverses nor tokenizes the other arguments, so models and dataclasses reach `function` unchanged and at no cost.
    """
    key = _create_key(name)
    dependencies: list[Delayed] = []
    node = Task(key, bind_passwords(function), *(_to_task_argument(argument, dependencies) for argument in arguments))
    return Delayed(key, HighLevelGraph.from_collections(key, {key: node}, dependencies))


def build_task_series[T](name: str, function: Callable[[T], Any], items: Iterable[T]) -> Iterator[tuple[T, Delayed]]:
    """Yield each of `items` with the lazy value of ``function(item)``.

    The tasks form one Dask task group, so the scheduler queues them until a worker is free. It would assign unrelated
    tasks immediately, to the workers that are connected at that moment.
    """
    group_name = _create_key(name)
    for index, item in enumerate(items):
        key = (group_name, index)
        yield item, Delayed(key, {key: Task(key, bind_passwords(function), item)})


def build_sum(name: str, function: Callable[[Any], Any], items: Iterable[Any]) -> Delayed:
    """Return the lazy sum of ``function(item)`` over one or more `items`, which may themselves be lazy.

    Terms are added with ``+``, in a tree that depends only on their number. So the rounding, and with it a trained
    model, is the same for any number of workers.
    """
    key = _create_key(name)
    dependencies: list[Delayed] = []
    compute_term = partial(_compute_partition, bind_passwords(function))
    terms: dict[Any, Task] = {
        (key, index): Task((key, index), compute_term, _to_task_argument(item, dependencies))
        for index, item in enumerate(items)
    }
    bag = Bag(HighLevelGraph.from_collections(key, terms, dependencies), key, npartitions=len(terms))
    lazy_sum: Delayed = bag.reduction(_add_terms, _add_terms, split_every=FAN_IN, name="sum").to_delayed()
    return lazy_sum


def split_into_batches[T](items: Iterable[T], get_cost: Callable[[T], float], max_cost: float) -> list[list[T]]:
    """Split `items` into consecutive batches, each of which costs at most `max_cost` or holds one item."""
    batches: list[list[T]] = []
    batch_cost = math.inf
    for item in items:
        batch_cost += get_cost(item)
        if batch_cost > max_cost:
            batches.append([])
            batch_cost = get_cost(item)
        batches[-1].append(item)
    return batches


def _create_key(name: str) -> str:
    """Return a unique task key. The dashboard labels a task by its key's prefix, which it may cut at any hyphen."""
    return f"{name.replace('-', ' ')}-{uuid.uuid4().hex}"


def _to_task_argument(argument: Any, dependencies: list[Delayed]) -> Any:
    """Replace each `Delayed` in `argument` by a reference, and append it to `dependencies`."""
    if isinstance(argument, Delayed):
        dependencies.append(argument)
        return TaskRef(argument.key)
    if type(argument) is list and any(isinstance(item, Delayed) for item in argument):
        return List(*(_to_task_argument(item, dependencies) for item in argument))
    return argument


def _compute_partition(function: Callable[[Any], Any], item: Any) -> list[Any]:
    """Return a bag partition that holds the single term ``function(item)``."""
    return [function(item)]


def _add_terms(terms: Iterable[Any]) -> Any:
    return reduce(operator.add, terms)

"""The scratch files and checkpoints of one tree.

Memberships multiply by the fuzziness K at each level, so they never pass through the client or the scheduler.
Tasks write them to files, and return their addresses.

Each frame is in K root partitions, at every lag, so those are most of training's I/O. They are stored in float16,
and lag by lag, so that a level reads only the lags that it uses.
"""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from highband.pipeline.errors import HighbandError
from highband.pipeline.mixtures.tree import Level, RootPartition, TreeState
from highband.pipeline.models.gmm.model import level_from_arrays, level_to_arrays
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array
from highband.storage import outputs, paths
from highband.storage.datasets import checkpoints
from highband.storage.outputs import scratch

FLOAT16 = np.finfo(np.float16)  # rounds a standardized value by at most 0.05%


class ScratchFileError(HighbandError):
    """A scratch file that an earlier task wrote is missing or corrupt."""

    @classmethod
    def from_url(cls, url: str) -> ScratchFileError:
        """Return the error for the file `url`."""
        return cls(f"{url}: was removed or corrupted during training: repeat the command to restart this tree")


class StateAddress(NamedTuple):
    """The client's handle on a state: the `root` whose rows it indexes, its `file` and `slot`, and its size."""

    root: int
    file: int
    slot: int
    row_count: int


class LevelResult(NamedTuple):
    """A level, and the states of its components, which the next level splits. Level L has no states."""

    level: Level
    states: list[StateAddress]


class RootFragment(NamedTuple):
    """The rows of a `RootPartition` that come from one partition of the store, and their membership weights."""

    x: Array
    y: Array
    depth: Array
    weights: Array


def to_float16(standardized: Array) -> Array:
    """Clip and convert `standardized` values to the dtype in which root partitions are stored."""
    return np.clip(standardized, FLOAT16.min, FLOAT16.max).astype(FLOAT16.dtype)


@dataclass(frozen=True)
class TreeFiles:
    """Reads and writes a tree's files under `directory`, which every worker can access."""

    directory: str

    def write_fragments(self, partition_index: int, fragments: Sequence[RootFragment]) -> None:
        """Write the `fragments` from one partition of the store, one for each root."""
        _write_records(self._get_url("fragments", partition_index), fragments)

    def read_fragments(self, partition_index: int, roots: Sequence[int]) -> dict[int, RootFragment]:
        """Read only the fragments of `roots` from one partition of the store."""
        records = _read_records(self._get_url("fragments", partition_index), roots, len(RootFragment._fields))
        return dict(zip(roots, map(RootFragment._make, records), strict=True))

    def remove_fragments(self) -> None:
        """Remove all fragments, once they have been gathered."""
        outputs.remove_scratch_files(paths.join(self.directory, "fragments"))

    def write_root_partition(self, root: int, root_partition: RootPartition, input_counts: Sequence[int]) -> None:
        """Write the deepest level's `root_partition` of `root`. `input_counts` is the length of x at each level."""
        arrays = {"depth": root_partition.depth}
        for lag, x in enumerate(np.hsplit(root_partition.x, input_counts[:-1])):
            arrays[f"{lag}/x"] = x
            arrays[f"{lag}/y"] = root_partition.y[:, lag]
        contiguous = {name: np.ascontiguousarray(values) for name, values in arrays.items()}  # much faster to write
        scratch.write_arrays(self._get_url("roots", root), contiguous)

    def read_root_partition(self, root: int, level: int) -> RootPartition:
        """Read the partition of `root` with the lags up to `level`, in float32."""
        lags = range(level + 1)
        arrays = _read_arrays(self._get_url("roots", root), "depth", *(f"{lag}/" for lag in lags))
        x = np.hstack([arrays[f"{lag}/x"] for lag in lags], dtype=np.float32)
        y = np.stack([arrays[f"{lag}/y"] for lag in lags], axis=1, dtype=np.float32)
        return RootPartition(x, y, arrays["depth"])

    def write_states(self, level: int, file: int, states: Sequence[TreeState]) -> None:
        """Write `states` that `level` will split. Each one's slot is its index."""
        _write_records(self._get_url(f"states-{level}", file), states)

    def read_states(self, level: int, addresses: Sequence[StateAddress]) -> Iterator[TreeState]:
        """Yield the states at `addresses`, which `level` splits. Consecutive states in one file are read together."""
        for file, file_addresses in groupby(addresses, lambda address: address.file):
            slots = [address.slot for address in file_addresses]
            records = _read_records(self._get_url(f"states-{level}", file), slots, len(TreeState._fields))
            yield from map(TreeState._make, records)

    def save_level(self, index: int, result: LevelResult, recipe: Recipe) -> None:
        """Write the checkpoint of level `index`, and remove the states that it split."""
        states = np.array(result.states, np.int64).reshape(-1, len(StateAddress._fields))
        arrays = level_to_arrays(result.level) | {"states": states}
        checkpoints.save_checkpoint(
            self._get_checkpoint_url(index), arrays, recipe, diagonal=result.level.mixture.diagonal
        )
        outputs.remove_scratch_files(paths.join(self.directory, f"states-{index}"))

    def load_level(self, index: int) -> LevelResult | None:
        """Read the checkpoint of level `index`, or return None if it is missing or corrupt."""
        if (checkpoint := checkpoints.load_checkpoint(self._get_checkpoint_url(index))) is None:
            return None
        arrays, attributes = checkpoint
        states = [StateAddress(*address) for address in arrays["states"].tolist()]
        return LevelResult(level_from_arrays(arrays, attributes["diagonal"]), states)

    def require_level(self, index: int) -> Level:
        """Read level `index`, which has been saved, or raise `ScratchFileError`."""
        if (result := self.load_level(index)) is None:
            raise ScratchFileError.from_url(self._get_checkpoint_url(index))
        return result.level

    def _get_checkpoint_url(self, index: int) -> str:
        return paths.join(self.directory, f"level-{index}.zarr.zip")

    def _get_url(self, subdirectory: str, index: int) -> str:
        return paths.join(self.directory, subdirectory, f"{index}.npz")


def _write_records(url: str, records: Sequence[tuple[Array, ...]]) -> None:
    """Write each array of `records` under the name ``RECORD_INDEX/FIELD_INDEX``."""
    arrays = {f"{index}/{field}": values for index, record in enumerate(records) for field, values in enumerate(record)}
    scratch.write_arrays(url, arrays)


def _read_records(url: str, indices: Sequence[int], field_count: int) -> list[list[Array]]:
    """Read the records at `indices` from a file of `_write_records`."""
    arrays = _read_arrays(url, *(f"{index}/" for index in indices))
    return [[arrays[f"{index}/{field}"] for field in range(field_count)] for index in indices]


def _read_arrays(url: str, *prefixes: str) -> dict[str, Array]:
    try:
        return scratch.read_arrays(url, *prefixes)
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise ScratchFileError.from_url(url) from error

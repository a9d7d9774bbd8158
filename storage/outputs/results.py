"""Cached results: plain data in a JSON file, with the cache key of its inputs."""

from collections.abc import Callable
from typing import Any

import msgspec

from highband.storage import paths
from highband.storage.outputs.files import OutputFile, compute_file_checksum, encode_json
from highband.storage.outputs.status import OutputStatus, Provenance


class CachedResult(msgspec.Struct, omit_defaults=True):
    """The content of a result file. `files` maps the names of sibling outputs to their checksums."""

    cache_key: str = msgspec.field(name="origin")
    result: Any
    files: dict[str, str] = {}


def load_cached_result(url: str, cache_key: str) -> Any:
    """Return the result at `url` if it has this `cache_key` and no file of it has changed, and otherwise None."""
    if not OutputFile(url).is_unmodified():
        return None
    cached = msgspec.json.decode(paths.read_bytes(url), type=CachedResult)
    is_intact = not cached.files or cached.files.items() <= _compute_sibling_checksums(url).items()
    recorded = Provenance(cache_key=cached.cache_key)
    status = OutputStatus.from_provenance(Provenance(cache_key=cache_key), recorded, is_intact)
    return cached.result if status is OutputStatus.CURRENT else None


def save_result(url: str, cache_key: str, result: Any, *, with_siblings: bool = False) -> Any:
    """Write `result` to `url`, and return it as the plain data that `load_cached_result` returns.

    Parameters
    ----------
    url
        Path or URL of the result file.
    cache_key
        Key of the result's inputs. With an empty one the result is saved, but never reused.
    result
        Anything that msgspec can encode.
    with_siblings
        Whether the result also depends on the outputs in its directory, such as a report: it is then stale as soon as
        one of them is missing or modified.
    """
    plain_result = msgspec.json.decode(encode_json(result))
    files = _compute_sibling_checksums(url) if with_siblings else {}
    OutputFile(url).write_json(CachedResult(cache_key, plain_result, files))
    return plain_result


def load_or_compute(url: str, cache_key: str, compute: Callable[[], Any]) -> Any:
    """Return the result at `url` if it has this `cache_key`, and otherwise save and return `compute()`."""
    result = load_cached_result(url, cache_key)
    if result is None:
        OutputFile(url).check()
        result = save_result(url, cache_key, compute())
    return result


def _compute_sibling_checksums(url: str) -> dict[str, str]:
    directory = paths.get_parent(url)
    siblings = {name: paths.join(directory, name) for name in paths.list_files(directory)}
    siblings.pop(paths.get_name(url), None)
    return {name: compute_file_checksum(file) for name, file in siblings.items() if OutputFile(file).is_unmodified()}

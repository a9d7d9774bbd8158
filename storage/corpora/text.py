"""Reading and writing manifests line by line, gzipped or not, so that work starts before a long one has been read."""

import gzip
import io
import json
import pickle
import posixpath
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain
from typing import IO, Any

import msgspec

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.audio.suffixes import get_suffix

GZIP_SUFFIXES = (".gz", ".tgz")
GZIP_LEVEL = 6  # the `gzip` command's; Python's default of 9 is several times slower
JSON_ENCODER = json.JSONEncoder(ensure_ascii=False)

type JsonObject = dict[str, Any]


def get_format_suffix(url: str) -> str:
    """Return the suffix that identifies the format of `url`: ``.jsonl`` for ``cuts.jsonl.gz`` too."""
    name = paths.get_name(url) if "://" in url else url  # this runs several times for each file of a corpus
    return posixpath.splitext(name.lower().removesuffix(".gz"))[1]


def is_gzipped(url: str) -> bool:
    """Return whether `url` has a gzip suffix."""
    return get_suffix(paths.get_name(url)) in GZIP_SUFFIXES


@contextmanager
def open_decompressed(url: str) -> Iterator[IO[bytes]]:
    """Yield the decompressed bytes of `url`. Any error in reading them becomes a `HighbandError` that names it."""
    try:
        with paths.open_binary(url) as file:
            yield gzip.GzipFile(fileobj=file) if is_gzipped(url) else file  # type: ignore[misc]
    except UnicodeDecodeError as error:
        raise HighbandError(f"{url}: is not UTF-8 text: save it as UTF-8") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise HighbandError(f"{url}: is truncated, or is not gzipped: {error}") from error
    except OSError as error:
        raise HighbandError(f"{url}: cannot be read: {error.strerror or 'no such file'}") from error


def open_compressed(file: IO[bytes], name: str) -> AbstractContextManager[Any]:
    """Return a stream into `file` that compresses if `name` has a gzip suffix. Equal content gives equal bytes."""
    return gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) if is_gzipped(name) else nullcontext(file)


def read_byte_lines(url: str) -> Iterator[bytes]:
    """Yield the lines of `url` in any ASCII-based encoding. Only a line feed ends a line."""
    with open_decompressed(url) as file:
        yield from file


def read_lines(url: str) -> Iterator[str]:
    """Yield the lines of the UTF-8 file `url`, each with its own terminator, and without a byte order mark."""
    with open_decompressed(url) as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as lines:
        yield from lines


def read_nonblank_lines(url: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line of `url` that is not blank."""
    for number, line in enumerate(read_lines(url), start=1):
        if stripped := line.strip():
            yield number, stripped


def read_json_items(url: str) -> Iterator[tuple[str, Any]]:
    """Yield the label and the value of each line of a JSON Lines file, or of each element of a JSON array.

    An invalid line has the value None.
    """
    if _is_json_array(url):
        try:
            values: Iterable[tuple[int, Any]] = enumerate(json.loads("".join(read_lines(url))), start=1)
        except (ValueError, RecursionError) as error:
            raise HighbandError(f"{url}: is not valid JSON: {error}") from error
    else:
        values = ((number, parse_json(line)) for number, line in read_nonblank_lines(url))
    return ((f"{url}, line {number}", value) for number, value in values)


def write_json_items(file: IO[bytes], records: Iterable[JsonObject], template_url: str) -> None:
    """Write `records` to `file` in the layout of `template_url`: JSON Lines or an array, gzipped or not."""
    lines: Iterable[bytes] = (encode_json(record) + b"\n" for record in records)
    if _is_json_array(template_url):
        lines = chain([b"[\n"], (b"," + line if index else line for index, line in enumerate(lines)), [b"]\n"])
    with open_compressed(file, template_url) as stream:
        stream.writelines(lines)


def parse_json(content: str | bytes) -> Any:
    """Return the value of the JSON `content`, or None if it is invalid."""
    try:
        return msgspec.json.decode(content)
    except ValueError, RecursionError:
        with suppress(ValueError, RecursionError):  # slower, but reads the NaN and the surrogates that Python writes
            return json.loads(content)
    return None


def encode_json(record: JsonObject) -> bytes:
    """Return `record` as one line of UTF-8 JSON. Only what UTF-8 cannot hold is escaped."""
    return JSON_ENCODER.encode(record).encode(errors="backslashreplace")


def copy_json[T](value: T) -> T:
    """Return a deep copy of the JSON `value`, several times faster than `copy.deepcopy`."""
    copied: T = pickle.loads(pickle.dumps(value))
    return copied


def _is_json_array(url: str) -> bool:
    return next(read_nonblank_lines(url), (0, ""))[1].startswith("[")

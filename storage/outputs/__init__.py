"""Whether an output may be skipped, replaced, or neither. highband replaces only files that it recorded as its own.

Every kind of output has a record, from which `OutputStatus` makes that decision.

- An audio file has a provenance tag, and a shard a sidecar. `extend` reads those.
- A report, log or result has a sidecar (`files`, `results`).
- A store or model lists its files in a manifest (`manifests`).
- A scratch file is marked in its name or its last bytes (`scratch`).

No directory is removed recursively: files are removed one by one, and then the directories that are empty.
"""

# ruff: noqa: F401
from highband.storage.outputs.cache_keys import compute_cache_key, compute_identifier
from highband.storage.outputs.cleanup import remove_scratch_files
from highband.storage.outputs.files import OutputFile, encode_json
from highband.storage.outputs.status import (
    OutputStatus,
    OverwriteError,
    Provenance,
    check_output,
    check_writable,
    get_file_state,
    is_occupied,
)

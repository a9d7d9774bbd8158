"""Removing what highband left in a work directory, and nothing that a user put there."""

import os
import re
from contextlib import suppress

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.outputs import files, manifests, scratch

TEMPORARY_PATTERN = re.compile(rf"\.[0-9a-f]{{32}}{re.escape(paths.TEMPORARY_SUFFIX)}")
RECORD_PATTERN = re.compile(rf"\.(?P<name>.+){re.escape(files.RECORD_SUFFIX)}", re.DOTALL)


def remove_scratch_files(root: str) -> None:
    """Remove the scratch files, stores and cached results under `root`, and then its empty directories."""
    names = paths.list_files_recursively(root)
    for name in names:
        if f"/{name}".endswith(f"/{manifests.MANIFEST_NAME}"):
            _remove_scratch_group(paths.get_parent(paths.get_parent(paths.join(root, name))))
    for name in paths.list_files_recursively(root):
        with suppress(OSError, HighbandError):  # it was removed with its sidecar, or is a user's and is protected
            _remove_scratch_file(paths.join(root, name))
    if paths.is_local(root):
        for directory, _, _ in os.walk(root, topdown=False):
            paths.remove_empty_directory(directory)
    else:
        manifests.remove_empty_parents(root, names)
        paths.remove_empty_directory(root)


def _remove_scratch_group(url: str) -> None:
    """Remove the store or unfinished model at `url`. A finished model is never scratch: a user put it there."""
    manifest = manifests.read_manifest(url)
    if manifest and (manifest.kind != "model" or TEMPORARY_PATTERN.fullmatch(paths.get_name(url))):
        manifests.remove_group(url)


def _remove_scratch_file(url: str) -> None:
    if paths.is_local(url) and (os.path.islink(url) or not os.path.isfile(url)):
        return
    name = paths.get_name(url)
    if record := RECORD_PATTERN.fullmatch(name):
        files.OutputFile(paths.join(paths.get_parent(url), record["name"])).remove()
    elif TEMPORARY_PATTERN.fullmatch(name) or scratch.is_scratch_file(url):
        paths.remove_file(url)

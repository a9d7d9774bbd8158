"""What the FTP and SFTP file systems add to fsspec's: atomic uploads, and listings that hide no failure."""

import errno
import io
import os
import posixpath
from contextlib import suppress
from typing import IO, Any

import fsspec

from highband.storage.paths.urls import create_temporary_name

TIMEOUT_SECONDS = 30


class ServerFileSystem(fsspec.AbstractFileSystem):
    """One connection to a file server. Paths are absolute and literal."""

    cachable = False

    def close(self) -> None:
        """Close the connection."""
        raise NotImplementedError

    def download_file(self, path: str, file: IO[bytes]) -> None:
        """Copy the remote file `path` to `file`."""
        raise NotImplementedError

    def upload_file(self, file: IO[bytes], path: str, *, exclusive: bool = False) -> None:
        """Copy `file` to `path`, which must not exist if `exclusive` is true."""
        raise NotImplementedError

    def replace_file(self, source: str, target: str) -> None:
        """Rename the remote file `source` to `target`, which may exist."""
        raise NotImplementedError

    def put_file(self, lpath: str, rpath: str, **_: Any) -> None:
        """Upload the local file `lpath` to `rpath` atomically."""
        with open(lpath, "rb") as file:
            self._upload_atomically(file, rpath)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **_: Any) -> None:
        """Write `value` to `path`. With `mode` ``create``, the file must not exist."""
        if mode == "create":
            self._create_directory(posixpath.dirname(path))
            self.upload_file(io.BytesIO(value), path, exclusive=True)
        else:
            self._upload_atomically(io.BytesIO(value), path)

    def find(self, path: str, **_: Any) -> dict[str, dict[str, Any]]:
        """Return the details of each file under `path`. Unlike fsspec, raise if a directory cannot be listed."""
        files: dict[str, dict[str, Any]] = {}
        with suppress(FileNotFoundError):
            if self.info(path)["type"] == "directory":
                for entry in self.ls(path, detail=True):
                    files |= self.find(entry["name"]) if entry["type"] == "directory" else {entry["name"]: entry}
        return files

    def _upload_atomically(self, file: IO[bytes], path: str) -> None:
        directory = posixpath.dirname(path)
        self._create_directory(directory)
        temporary_path = posixpath.join(directory, create_temporary_name())
        try:
            self.upload_file(file, temporary_path)
            self.replace_file(temporary_path, path)
        except Exception:
            with suppress(Exception):  # the connection may be what failed
                self.rm_file(temporary_path)
            raise

    def _create_directory(self, path: str) -> None:
        if self.isdir(path):
            return
        if path == "/" or self.isfile(path):
            raise NotADirectoryError(errno.ENOTDIR, f"{path}: {os.strerror(errno.ENOTDIR)}")
        self._create_directory(posixpath.dirname(path))
        try:
            self.mkdir(path, create_parents=False)
        except Exception:
            if not self.isdir(path):  # another worker may have just created it
                raise

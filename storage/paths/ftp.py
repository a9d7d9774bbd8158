"""The ``ftp://`` file system."""

import errno
import ftplib
from contextlib import suppress
from typing import IO, Any

from fsspec.implementations.ftp import FTPFileSystem

from highband.storage.paths.servers import ServerFileSystem

BLOCK_BYTES = 1 << 18


class FtpServer(ServerFileSystem, FTPFileSystem):
    """A connection to an FTP server."""

    def __init__(self, host: str, **options: Any) -> None:
        super().__init__(host, use_listings_cache=False, **options)

    def close(self) -> None:
        """Close the connection."""
        self.ftp.close()

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        """Return the type, size and time of `path`, without listing its whole directory as fsspec does."""
        self.ftp.voidcmd("TYPE I")  # SIZE is refused in text mode
        with suppress(ftplib.error_perm):
            details = {"name": path, "type": "file", "size": self.ftp.size(path)}
            with suppress(ftplib.error_perm):
                details["modify"] = self.ftp.voidcmd(f"MDTM {path}").split()[-1]
            return details
        try:
            self.ftp.cwd(path)
        except ftplib.error_perm:
            raise FileNotFoundError(path) from None
        self.ftp.cwd("/")  # a server may refuse to remove the current directory
        return {"name": path, "type": "directory", "size": 0}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        """List the directory `path`. fsspec returns nothing for one that may not be listed, so that is checked."""
        entries = super().ls(path, detail=True)
        if not entries:
            self.ftp.dir(path, lambda line: None)
        return list(entries) if detail else [entry["name"] for entry in entries]

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
        """Return bytes `start` to `end` of `path`."""
        self.info(path)
        with self.ftp.transfercmd(f"RETR {path}", start or None) as connection, connection.makefile("rb") as stream:
            content: bytes = stream.read(-1 if end is None else end - start)
        try:
            self.ftp.voidresp()
        except ftplib.error_temp:  # the reply to a transfer that was closed early
            if end is None or len(content) < end - start:
                raise
        return content

    def download_file(self, path: str, file: IO[bytes]) -> None:
        """Copy the remote file `path` to `file`."""
        self.info(path)  # FTP has one reply code for a missing and for a forbidden file
        self.ftp.retrbinary(f"RETR {path}", file.write, BLOCK_BYTES)

    def upload_file(self, file: IO[bytes], path: str, *, exclusive: bool = False) -> None:
        """Copy `file` to `path`. FTP has no exclusive creation, so `exclusive` is a check before the upload."""
        if exclusive and self.isfile(path):
            raise FileExistsError(errno.EEXIST, "the file exists")
        self.ftp.storbinary(f"STOR {path}", file, BLOCK_BYTES)

    def replace_file(self, source: str, target: str) -> None:
        """Rename `source` to `target`."""
        self.ftp.rename(source, target)

    def rm_file(self, path: str) -> None:
        """Remove the file `path`."""
        self.info(path)
        self.ftp.delete(path)

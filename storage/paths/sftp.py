"""The ``sftp://`` file system."""

import os
from contextlib import ExitStack, suppress
from typing import IO, Any

import fsspec
import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from highband.storage.paths.servers import TIMEOUT_SECONDS, ServerFileSystem

KNOWN_HOSTS_FILES = ("/etc/ssh/ssh_known_hosts", "~/.ssh/known_hosts")


class RejectUnknownHost(paramiko.MissingHostKeyPolicy):
    """Ends a connection to an unlisted host before any password is sent, with a message that gives the remedy."""

    def __init__(self, login_command: str) -> None:
        self.login_command = login_command

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        """Raise `SSHException`."""
        raise paramiko.SSHException(
            f"{hostname} is not in ~/.ssh/known_hosts: verify its fingerprint, {key.fingerprint}, and add it by running"
            f" `{self.login_command}` once, on every machine that runs highband or its workers"
        )


def _load_known_hosts(host_keys: paramiko.HostKeys) -> None:
    """Add OpenSSH's known hosts to `host_keys`, line by line: paramiko's loader fails at an ``@cert-authority``."""
    for path in filter(os.path.isfile, map(os.path.expanduser, KNOWN_HOSTS_FILES)):
        with open(path, errors="replace") as file:
            for line in file:
                with suppress(InvalidHostKey, paramiko.SSHException):
                    if not line.startswith(("#", "@")) and (entry := HostKeyEntry.from_line(line.strip())):
                        for hostname in entry.hostnames:
                            host_keys.add(hostname, entry.key.get_name(), entry.key)


class SftpServer(ServerFileSystem, SFTPFileSystem):
    """A connection to an SFTP server whose host key is in ``known_hosts``, as OpenSSH requires."""

    def __init__(self, host: str, port: int = 22, **credentials: str) -> None:
        fsspec.AbstractFileSystem.__init__(self)  # `SFTPFileSystem` would connect without reading known_hosts
        with ExitStack() as stack:
            self.client = stack.enter_context(paramiko.SSHClient())
            _load_known_hosts(self.client.get_host_keys())
            self.client.set_missing_host_key_policy(RejectUnknownHost(f"sftp -P {port} {host}"))
            try:
                self.client.connect(host, port, timeout=TIMEOUT_SECONDS, **credentials)
            except paramiko.BadHostKeyException as error:
                raise paramiko.SSHException(
                    f"its host key, {error.key.fingerprint}, differs from the one in known_hosts:"
                    " if the server's key has really changed, remove the old one with `ssh-keygen -R`"
                ) from error
            self.ftp = self.client.open_sftp()
            self.ftp.get_channel().settimeout(TIMEOUT_SECONDS)
            stack.pop_all()

    def close(self) -> None:
        """Close the connection."""
        self.client.close()

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
        """Return bytes `start` to `end` of `path`."""
        with self.ftp.open(path) as file:
            file.seek(start)
            return bytes(file.read(None if end is None else end - start))

    def download_file(self, path: str, file: IO[bytes]) -> None:
        """Copy the remote file `path` to `file`."""
        self.ftp.getfo(path, file)

    def upload_file(self, file: IO[bytes], path: str, *, exclusive: bool = False) -> None:
        """Copy `file` to `path`, which must not exist if `exclusive` is true."""
        if exclusive:
            with self.ftp.open(path, "wx") as remote_file:
                remote_file.write(file.read())
        else:
            self.ftp.putfo(file, path)

    def replace_file(self, source: str, target: str) -> None:
        """Rename `source` to `target`. Only OpenSSH's extension of the protocol can replace a file atomically."""
        try:
            self.ftp.posix_rename(source, target)
        except OSError:
            if self.isfile(target):
                self.rm_file(target)
            self.ftp.rename(source, target)

    def rm_file(self, path: str) -> None:
        """Remove the file `path`."""
        self.ftp.remove(path)

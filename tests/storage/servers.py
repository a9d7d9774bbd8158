"""Real FTP and SFTP servers on loopback, for tests."""

import asyncio
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import asyncssh
import paramiko
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

ACCOUNT_HOME = Path.home()
USER = "ada"
PASSWORD = "s3cret@word"
SECRET = "s3cret"  # common to the password and its percent-encoded form


def build_url(protocol, port):
    return f"{protocol}://{USER}:{quote(PASSWORD)}@127.0.0.1:{port}"


@contextmanager
def serve_ftp(root):
    """Serve `root`, and yield its URL. Its directory ``protected`` may be neither listed nor written."""
    (root / "protected").mkdir()
    authorizer = DummyAuthorizer()
    authorizer.add_user(USER, PASSWORD, str(root), perm="elradfmw")
    authorizer.override_perm(USER, str(root / "protected"), "e", recursive=True)
    handler = type("Handler", (FTPHandler,), {"authorizer": authorizer, "auth_failed_timeout": 0})
    server = FTPServer(("127.0.0.1", 0), handler, ioloop=IOLoop())
    stopped = threading.Event()

    def run_server():
        while not stopped.is_set():
            server.serve_forever(timeout=0.02, blocking=False, handle_exit=False)
        server.close_all()

    thread = threading.Thread(target=run_server)
    thread.start()
    try:
        yield build_url("ftp", server.address[1])
    finally:
        stopped.set()
        thread.join()


class PasswordServer(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == (USER, PASSWORD)


class ProtectedSftpServer(asyncssh.SFTPServer):
    def scandir(self, path):
        self.check_access(path)
        return super().scandir(path)

    def open(self, path, pflags, attrs):
        self.check_access(path)
        return super().open(path, pflags, attrs)

    def check_access(self, path):
        if path.startswith(b"/protected"):
            raise asyncssh.SFTPPermissionDenied("Permission denied")


def write_known_hosts(port, key):
    """Replace ``~/.ssh/known_hosts`` with lines that paramiko cannot parse, and `key` under a hashed name."""
    public_key = key.export_public_key().decode()
    path = Path.home() / ".ssh" / "known_hosts"
    assert Path.home() != ACCOUNT_HOME, "HOME must be a temporary directory"
    path.parent.mkdir(parents=True, exist_ok=True)
    hashed_name = paramiko.HostKeys.hash_host(f"[127.0.0.1]:{port}")
    path.write_text(f"@cert-authority *.invalid {public_key}a.invalid ssh-rsa A\n{hashed_name} {public_key}")


@contextmanager
def serve_sftp(root):
    """Serve `root` as `serve_ftp` does, and list the server in the ``known_hosts`` of ``$HOME``, which tests set."""
    (root / "protected").mkdir()
    host_keys = [asyncssh.generate_private_key(name) for name in ("ssh-ed25519", "ecdsa-sha2-nistp256")]
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def start_server():
        return await asyncssh.create_server(
            PasswordServer,
            "127.0.0.1",
            0,
            server_host_keys=host_keys,
            sftp_factory=lambda channel: ProtectedSftpServer(channel, chroot=bytes(root)),
        )

    async def stop_server():
        server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    server = asyncio.run_coroutine_threadsafe(start_server(), loop).result()
    try:
        write_known_hosts(server.get_port(), host_keys[-1])  # not the type that a client prefers
        yield build_url("sftp", server.get_port())
    finally:
        asyncio.run_coroutine_threadsafe(stop_server(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


SERVERS = {"ftp": serve_ftp, "sftp": serve_sftp}

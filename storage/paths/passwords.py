"""Passwords of URLs, which are kept apart from them so that no message, log or stored attribute can contain one."""

import re
from collections.abc import Callable
from typing import Any

USER_INFO = re.compile(r"(?P<user>[^/:]*):(?P<password>[^/]*)@(?P<host>[^/@]*)")

_passwords: dict[tuple[str, str], str] = {}  # by protocol and ``user@host``


def extract_password(protocol: str, path: str) -> str:
    """Return `path`, the part of a URL after ``://``, without its password, which this process remembers."""
    match = USER_INFO.match(path)
    if match is None:
        return path
    authority = f"{match['user']}@{match['host']}"
    _passwords[protocol, authority] = match["password"]
    return authority + path[match.end() :]


def insert_password(protocol: str, path: str) -> str:
    """Return `path` with the password that `extract_password` removed from a URL of the same user and host."""
    authority, slash, rest = path.partition("/")
    if (password := _passwords.get((protocol, authority))) is None:
        return path
    user, _, host = authority.rpartition("@")
    return f"{user}:{password}@{host}{slash}{rest}"


def redact_passwords(text: str) -> str:
    """Return `text`, such as a library's error message, without the passwords of the URLs in it."""
    return re.sub(r"(://[^/:\s]*):[^/\s]*@", r"\1@", text)


def bind_passwords[R](function: Callable[..., R]) -> Callable[..., R]:
    """Return `function` in a form that takes this process's passwords to the process that calls it."""
    return _PasswordBoundFunction(function) if _passwords else function


class _PasswordBoundFunction[R]:
    """Unlike a `functools.partial`, its `repr`, which Dask logs when a task fails, shows no argument."""

    def __init__(self, function: Callable[..., R]) -> None:
        self._function = function
        self._passwords = dict(_passwords)

    def __call__(self, *arguments: Any, **keywords: Any) -> R:
        _passwords.update(self._passwords)
        return self._function(*arguments, **keywords)

"""The Unix user that a task runs as, and what is done on its behalf, with only its rights."""

import io
import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from allotd.events.users import is_system_account

_ENV_FILE_BYTES = 2**20


class CannotStart(Exception):
    """The job asks for something that can't be done. It is not the node's fault."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Account:
    def __init__(self, name: str, *, as_root: bool, signed_in: bool = False) -> None:
        self._switches = os.getuid() == 0
        try:
            entry = pwd.getpwnam(name) if self._switches else pwd.getpwuid(os.getuid())
        except KeyError:
            if self._switches:
                raise CannotStart(f"this node has no Unix user {name!r}") from None
            entry = pwd.struct_passwd((name, "", os.getuid(), os.getgid(), "", "/", ""))
        if entry.pw_uid == 0 and not as_root:
            raise CannotStart("tasks never run as root; use a token that names another `user`")
        if signed_in and self._switches and is_system_account(name, entry.pw_uid):
            raise CannotStart(f"{name} is a system account on this node, for which nothing vouches")
        self.name, self.home = entry.pw_name, entry.pw_dir
        self.uid, self.gid = entry.pw_uid, entry.pw_gid
        if self._switches:
            os.setgroups(os.getgrouplist(self.name, self.gid))
        self.groups = sorted(set(os.getgroups()) - {self.gid})
        self.is_another = self._switches and (self.uid, self.gid) != (0, os.getgid())

    def become(self) -> None:
        """Switch to this user permanently. Call it in the task's own process."""
        if self.is_another:
            os.setgid(self.gid)
            os.setuid(self.uid)

    @contextmanager
    def acting(self) -> Iterator[None]:
        if self.is_another:
            os.setegid(self.gid)
            os.seteuid(self.uid)
        try:
            yield
        finally:
            if self.is_another:
                os.seteuid(0)
                os.setegid(0)

    def enter(self, folder: str) -> None:
        with self._opening("workdir", folder):
            os.chdir(folder)

    def resolve(self, field: str, path: str) -> Path:
        """Where a path really leads, if this user can reach it."""
        with self._opening(field, path):
            return Path(os.path.realpath(path, strict=True))

    def locate(self, field: str, path: Path) -> int:
        """A descriptor that stays with the file or folder, wherever its path leads later."""
        with self._opening(field, str(path)):
            return os.open(path, os.O_PATH)

    def open_output(self, path: str, field: str, *, overwrite: bool) -> int:
        with self._opening(field, path):
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
            return os.open(path, flags | os.O_TRUNC * overwrite, 0o666)

    def read_env_file(self, path: str) -> dict[str, str]:
        """No error quotes the file, since errors go into the log and it holds secrets."""
        # Imported late: most tasks have no env file, and start sooner without it.
        from dotenv.parser import parse_stream

        with self._opening("env_file", path):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise CannotStart(f"the `env_file` {path} is not a regular file")
            with os.fdopen(descriptor, "rb") as file:
                content = file.read(_ENV_FILE_BYTES + 1)
        if len(content) > _ENV_FILE_BYTES:
            raise CannotStart(f"the `env_file` {path} is over {_ENV_FILE_BYTES} bytes")
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise CannotStart(f"the `env_file` {path} is not UTF-8") from None
        variables = {}
        for binding in parse_stream(io.StringIO(text, newline=None)):
            name, value, (written, line) = binding.key, binding.value, binding.original
            if binding.error or (name and (value is None or "=" in name or "\0" in written)):
                line += written[: -len(written.lstrip())].count("\n")
                raise CannotStart(f"line {line} of the `env_file` {path} is not NAME=value")
            if name:
                variables[name] = value or ""
        return variables

    @contextmanager
    def _opening(self, field: str, path: str) -> Iterator[None]:
        try:
            with self.acting():
                yield
        except OSError as error:
            cause = f"user {self.name} can't open the `{field}` {path}: {error.strerror}"
            raise CannotStart(cause) from None

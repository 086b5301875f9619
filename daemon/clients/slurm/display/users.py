"""What this machine knows of a Unix user. A token's name may be none."""

import grp
import pwd
from contextlib import suppress


def uid_of(user: str) -> str:
    with suppress(KeyError, ValueError):
        return str(pwd.getpwnam(user).pw_uid)
    return ""


def group_of(user: str) -> tuple[str, str]:
    """The name and the number of a user's own group."""
    with suppress(KeyError, ValueError):
        group = grp.getgrgid(pwd.getpwnam(user).pw_gid)
        return group.gr_name, str(group.gr_gid)
    return "", ""

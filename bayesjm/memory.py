"""A quick refusal of work that would not fit in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_PROCESS = Path("/proc/self")


class _Accounts(NamedTuple):
    """Where a control group, which is how Linux limits a container or a cluster's job, keeps its figures."""

    limit: str
    usage: str
    file_cache: tuple[str, ...]  # entries of memory.stat: these count as used, but are given up on demand


_ACCOUNTS = {  # by the type of the file system
    "cgroup": _Accounts("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    "cgroup2": _Accounts("memory.max", "memory.current", ("active_file", "inactive_file")),
}


def available() -> int:
    """The bytes that this process may still take: of the machine's, and under the limit of its container."""
    rooms = (_room(folder, accounts) for folder, accounts in _control_groups())
    return min([psutil.virtual_memory().available, *(room for room in rooms if room is not None)])


def require(needed: float, what: str, advice: str) -> None:
    """Refuse `what`, a subject such as "This fit", if it needs more bytes than are available."""
    free = available()
    if needed > free:
        raise MemoryError(f"{what} needs about {in_words(needed)}, and {in_words(free)} are free. {advice}")


def in_words(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def _control_groups() -> Iterator[tuple[Path, _Accounts]]:
    """The folders of this process's group and of the groups that hold it, since any of them may have a limit."""
    try:
        memberships = (_PROCESS / "cgroup").read_text(errors="replace").splitlines()
        mounts = (_PROCESS / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:  # not Linux
        return
    groups = {}
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for mount in mounts:
        place, _, source = mount.partition(" - ")
        kind = source.partition(" ")[0]
        if kind in groups:
            _, _, _, root, mount_point, *_ = place.split(" ")  # a container sees only the groups below `root`
            own = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            for group in (own, *own.parents):
                yield mount_point / group, _ACCOUNTS[kind]


def _room(folder: Path, accounts: _Accounts) -> int | None:
    """The bytes left under a group's limit, if it has one."""
    try:
        limit = int((folder / accounts.limit).read_text())
        usage = int((folder / accounts.usage).read_text())
    except (OSError, ValueError):  # the group does not count memory, or its limit is "max"
        return None
    statistics = folder / "memory.stat"
    entries = map(str.split, statistics.read_text().splitlines()) if statistics.exists() else ()
    cache = sum(int(size) for name, size in entries if name in accounts.file_cache)
    return max(limit - usage + cache, 0)

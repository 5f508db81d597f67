"""Writing a file so that a failure leaves the old one whole."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesjm.memory import in_words


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields an empty file to write to, which takes the place of `path` if the block completes."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayesjm-") as folder:
        draft = Path(folder) / target.name
        draft.touch()
        if target.exists():
            _require_replaceable(target)
            _copy_access(target, draft)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)


def require_room(folder: Path, needed: float, what: str, advice: str) -> None:
    """Refuse `what` if it needs more bytes than the folder's disk has free."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(
            errno.ENOSPC, f"{what} needs {in_words(needed)} in {folder}, which has {in_words(free)}. {advice}"
        )


def _require_replaceable(target: Path) -> None:
    """Renaming asks only the folder's permission, so the file's own is asked here."""
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Give the name of a file.")
    if not target.is_file():
        raise OSError(f"{target} is not an ordinary file. Give another name.")
    anyone_writes = target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)  # an administrator always may
    if not anyone_writes or not os.access(target, os.W_OK):
        raise PermissionError(f"{target} is read-only. Give another name, or allow writing to it.")


def _copy_access(old: Path, new: Path) -> None:
    """Patients' data must stay open to the same people: the group, owner, mode and any access control list."""
    wanted = old.stat()
    if new.stat().st_gid != wanted.st_gid:
        try:
            os.chown(new, -1, wanted.st_gid)
        except PermissionError:
            raise PermissionError(
                f"{old} belongs to a group that you are not in, and replacing it would change who can read it. "
                "Give another name."
            ) from None
    if new.stat().st_uid != wanted.st_uid:
        with suppress(PermissionError):  # only an administrator can give a file away
            os.chown(new, wanted.st_uid, -1)
    shutil.copystat(old, new)

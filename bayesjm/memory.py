"""A quick refusal of work that would not fit in memory."""

import psutil


def available() -> int:
    """The bytes that this process may still take."""
    return psutil.virtual_memory().available


def require(needed: float, what: str, advice: str) -> None:
    """Refuse `what`, a subject such as "This fit", if it needs more bytes than are available."""
    free = available()
    if needed > free:
        raise MemoryError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, and {free / 2**30:.1f} GiB are free. {advice}"
        )

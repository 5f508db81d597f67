"""One spelling for each level or id, whatever type it arrived in."""

import numbers
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from bayesjm.errors import DataError

SAS_ZERO = 16.0**-65  # what pandas.read_sas makes of a zero in a transport file
_PLACEHOLDERS = {".", "?", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "<NA>", "NULL"}
# Control and format characters other than spaces, the fillers and the selectors of a glyph's variant.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0e-\x1b\x7f\xad\u034f\u061c\u115f\u1160\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    r"\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e01ef]"
)


def label(value: Any) -> str:
    """1, 1.0, True, "1" and b"1" all become "1"."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, numbers.Integral | np.bool_):
        return str(int(value))
    if isinstance(value, numbers.Real | Decimal):
        number = 0.0 if value == SAS_ZERO else float(value)
        return str(int(number)) if number.is_integer() else f"{number:.15g}"
    return str(value)


def visible(text: str) -> str:
    """Text without the characters that take no room, such as a zero-width space or a byte order mark."""
    return _INVISIBLE.sub("", text)


def fold(text: str) -> str:
    """What is left of a label when case, spaces and a final dot are ignored."""
    return "".join(unicodedata.normalize("NFKC", visible(text)).casefold().split()).removesuffix(".")


def refuse_placeholders(labels: Iterable[str], where: str, more: str = "") -> None:
    if found := [text for text in labels if text in _PLACEHOLDERS]:
        raise DataError(f"{where} holds the text {few(found)}, which looks like a missing value. Make it one.{more}")


def few(values: Iterable[Any], limit: int = 5, quote: bool = True) -> str:
    """The first few distinct values, for a message."""
    shown: dict[str, None] = {}
    for value in values:
        shown[repr(label(value)[:60]) if quote and isinstance(value, str | bytes) else label(value)] = None
        if len(shown) > limit:
            return ", ".join(list(shown)[:limit]) + ", ..."
    return ", ".join(shown)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

"""Which cells are numbers, and which number each is. A cell that could be two numbers is neither."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from hierx.core.numerics.arrays import FloatArray

MISSING = frozenset({"", ".", "na", "n/a", "#n/a", "nan", "null"})
BELOW_LIMIT = re.compile(r"(<|below)? ?(blq|bql|bloq|blloq|l?loq)", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[+\-−]?\d*,\d+([eE][+-]?\d+)?")
_GROUPED = {mark: re.compile(rf"[+\-−]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
_BOTH_MARKS = re.compile(r"[+-]?\d{1,3}(?:([.,])\d{3})+(?!\1)([.,])\d+")
_SPACED = re.compile(r"[+\-−]?[1-9]\d{0,2}([ \u00a0\u202f'’]\d{3})+([.,]\d+)?")


def comma_is_decimal(texts: Iterable[str]) -> bool:
    """Whether some cell, such as 1,5, has a comma that cannot be grouping thousands."""
    return any("," in text and _COMMA_NUMBER.fullmatch(text) and not _GROUPED[","].fullmatch(text) for text in texts)


def parse_numbers(texts: Any, decimal: str | None, table_uses_commas: Callable[[], bool], separator: str) -> FloatArray:
    """One column's distinct cells as finite numbers, or NaN."""
    joined = "\n".join(texts)
    if any(mark in joined for mark in " \u00a0\u202f'’−"):
        texts = [re.sub(r"[\s'’]", "", text) if _SPACED.fullmatch(text) else text for text in texts]
        texts = [text.replace("−", "-") for text in texts]
    if not decimal and "," in joined and "." in joined:
        # A number with both marks, such as 1,234.5, says which is which.
        decimal = next((match[2] for text in texts if (match := _BOTH_MARKS.fullmatch(text))), None)
    if decimal:
        texts = [_with_stated_mark(text, decimal) for text in texts]
    elif "," in joined:
        has_points = any("." in text and text != "." for text in texts)
        if not has_points and (separator == ";" or table_uses_commas()):
            texts = [text.replace(",", ".") for text in texts]
    elif "." in joined and _points_could_group(texts) and separator != "," and table_uses_commas():
        texts = ["" if "." in text else text for text in texts]
    texts = np.array(texts, dtype=object)
    values = np.array(pd.to_numeric(texts, errors="coerce"), dtype=float)
    finite = np.abs(values) < 1e100  # beyond this, sums and products overflow
    values[finite] = texts[finite].astype(float)  # pandas' own conversion can be off in the last digit
    return np.where(finite, values, np.nan)


def _points_could_group(texts: Iterable[str]) -> bool:
    return all(text == "." or "." not in text or _GROUPED["."].fullmatch(text) for text in texts)


def _with_stated_mark(text: str, decimal: str) -> str:
    other = "," if decimal == "." else "."
    whole, mark, fraction = text.partition(decimal)
    if other in text and (other in fraction or not _GROUPED[other].fullmatch(whole)):
        return ""
    return whole.replace(other, "") + ("." if mark else "") + fraction


def flag_code(text: str) -> str:
    """The cell of a flag as "0" or "1", or as it stands if it is neither."""
    word = plain_label(text).casefold()
    if word in ("0", ".", "n", "no", "false"):
        return "0"
    return "1" if word in ("1", "y", "yes", "true", "x", "*") or BELOW_LIMIT.fullmatch(text) else text


def plain_label(text: str) -> str:
    if text.casefold() in MISSING:
        return "."
    return match[1] if (match := re.fullmatch(r"(-?\d+)[.,]0*", text)) else text


def natural_key(text: str) -> tuple[Any, ...]:
    """Sorts 2 before 10, and gives every spelling a place of its own."""
    parts = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text

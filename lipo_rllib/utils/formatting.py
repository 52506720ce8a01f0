"""Formats numbers and counts for messages, tables and figures."""

import json
import math
from typing import Any


def format_number(value: float, scale: float | None = None) -> str:
    """Return `value` with as many decimals as give `scale` (by default `value`) three significant digits.

    Pass the largest magnitude of a table or figure as `scale`, so that its numbers align and rounding noise
    such as -3.2e-16 prints as zero. NaN prints as a dash.
    """
    if math.isnan(value):
        return "-"
    magnitude = abs(value if scale is None else scale)
    if magnitude == 0 or not math.isfinite(magnitude):
        return f"{value:z.3g}"
    decimal_count = max(0, 2 - math.floor(math.log10(magnitude)))
    if decimal_count > 6 or magnitude >= 1e7:
        return f"{value:z.3g}"
    return f"{value:z.{decimal_count}f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_value(value: Any) -> str:
    """Return a setting's value as it would be typed after `KEY=`."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

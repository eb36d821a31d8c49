"""The warm-up draws in a Stan CSV file."""

import math
import re
from collections.abc import Iterable

_SETTING = re.compile(r"#\s*(num_warmup|save_warmup|thin|algorithm)\s*=\s*(\w+)")


def warm_up_lines(lines: Iterable[str]) -> list[int]:
    """Their line numbers, from 1. The file may hold several chains, each under its own header.

    A comment marks the end of adaptation. Where nothing was adapted, only the settings above the header tell.
    """
    found: set[int] = set()
    settings: dict[str, str] = {}
    chain: list[int] = []
    saved = 0
    for number, line in enumerate(lines, 1):
        if match := _SETTING.match(line):
            settings[match[1]] = match[2]
        elif line.startswith("# Adaptation terminated"):
            found.update(chain)
            saved = 0
        elif "lp__" in line:
            chain, saved = [], _saved_draws(settings)
        elif line.strip() and not line.startswith("#"):
            chain.append(number)
            if len(chain) <= saved:
                found.add(number)
    return sorted(found)


def _saved_draws(settings: dict[str, str]) -> int:
    length, thin = settings.get("num_warmup", "0"), settings.get("thin", "1")
    is_saved = settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param"
    return math.ceil(int(length) / max(int(thin), 1)) if is_saved and length.isdigit() and thin.isdigit() else 0

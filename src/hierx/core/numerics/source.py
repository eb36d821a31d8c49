"""A digest of what one of hierx's own source files computes, whatever its comments and messages say."""

import hashlib
import re
from functools import cache
from pathlib import Path

# Parsing the engine would add a third of a second to every command. Its source is formatted, so these suffice.
_STRING = r"""[rbf]?"(?:\\.|[^"\\\n])*"|[rbf]?'(?:\\.|[^'\\\n])*'"""
_TOKEN = re.compile(
    rf'(?P<remark>\n *r?"{{3}}(?s:.*?)"{{3}}|#.*)|"{{3}}(?s:.*?)"{{3}}|(?P<text>(?:{_STRING})(?:\s+(?:{_STRING}))*)'
)
_PROSE = re.compile(r"[a-z]+,? [a-z]+,? [a-z]+")
_LAYOUT = re.compile(r"(?<=[(\[{])\s+|,?\n\s*(?=[)\]}])|(?<=,)\s+|\s+(?=\n)")


def _without_words(token: re.Match[str]) -> str:
    if token["remark"]:
        return ""
    return '""' if token["text"] and _PROSE.search(token["text"]) else token[0]


@cache  # a process keeps the code that it imported, whatever happens to the file later
def source_digest(path: Path) -> bytes:
    """A message is a string on one line with three words in a row. No such string may decide a number."""
    code = _TOKEN.sub(_without_words, "\n" + path.read_text(encoding="utf-8"))
    return hashlib.sha256(_LAYOUT.sub("", code).encode()).digest()

"""Make a module look installed, with a real entry point, for the length of one test."""

import sys
from contextlib import contextmanager
from importlib import invalidate_caches

from hierx.core.contracts.registry import installed

DISCREPANCY = """
from typing import Literal
import hierx

class Ratio(hierx.Discrepancy):
    '''Observed over predicted.'''

    kind: Literal["ratio"] = "ratio"
    limit: float = 1.5
    '''The ratio at which D is zero.'''

    def evaluate(self, observed, predicted, parameters):
        return {"ratio": observed[:, 0] / predicted[:, 0] - self.limit}

@hierx.hookimpl
def hierx_discrepancies():
    return [Ratio]
"""


@contextmanager
def installing(folder, **sources):
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
        (metadata := folder / f"{name}-1.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[hierx]\n{name} = {name}\n")
    sys.path.append(str(folder))
    invalidate_caches()
    installed.cache_clear()
    try:
        yield installed()
    finally:
        sys.path.remove(str(folder))
        installed.cache_clear()
        for name in sources:
            sys.modules.pop(name, None)

"""How far the fit under way has come, for whoever shows progress in this thread."""

from collections.abc import Callable
from contextvars import ContextVar

listener = ContextVar[Callable[[float], None]]("listener", default=lambda share: None)

"""Collective communication on ordinary Linux hosts."""

from ._native import Comm, Error, unique_id
from ._native import version as __version__
from .heap import empty

__all__ = ["Comm", "Error", "__version__", "empty", "unique_id"]

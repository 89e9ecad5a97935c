"""Reads run folders, and compares their scores."""

from harness.errors import Unreadable
from harness.results.catalogue import Results
from harness.results.comparison import Comparison, compare
from harness.results.run import StoredRun
from harness.results.task import StoredTask

__all__ = ["Comparison", "Results", "StoredRun", "StoredTask", "Unreadable", "compare"]

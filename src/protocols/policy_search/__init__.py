"""policy_search: explore on `train`, submit controllers for feedback on `valid`, be scored on `test`."""

from protocols.policy_search.protocol import PolicySearch

__all__ = ["PolicySearch"]

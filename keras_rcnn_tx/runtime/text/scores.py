"""How translations of different lengths are compared."""

from typing import Any


def length_divisor(length: Any, penalty: Any, offset: Any) -> Any:
    """Return what a log-probability is divided by: equation 14 of Wu et al. (2016)."""
    return ((offset + length) / (offset + 1)) ** penalty

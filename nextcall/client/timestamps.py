"""Converts the timestamps in Temporal's answers."""

from typing import Any


def unix_seconds(timestamp: Any) -> float:
    """Convert a protobuf `Timestamp`. Its own `ToSeconds` would drop the fraction."""
    return float(timestamp.ToMicroseconds() / 1e6)

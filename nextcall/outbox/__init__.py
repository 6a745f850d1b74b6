"""Sends what was added inside a database transaction, exactly once. It knows no ORM."""

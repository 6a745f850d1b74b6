"""The rules, as plain data and pure functions. Nothing here knows Temporal or does I/O."""

"""The verbs. Each is written once, as async code that works on any `Store`."""

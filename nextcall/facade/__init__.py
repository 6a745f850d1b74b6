"""The verbs, written once and async, on any `Store`."""

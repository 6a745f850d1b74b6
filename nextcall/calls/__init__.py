"""From a call of a Python function to JSON, and back."""

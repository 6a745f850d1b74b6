"""The workflows. They are deterministic, and leave every decision to `model`."""

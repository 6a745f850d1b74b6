"""`app.testing()`: the worker's own rules and run path, in memory and on a virtual clock."""

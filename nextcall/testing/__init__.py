"""`app.testing()` runs jobs by the worker's own rules, in memory and on a virtual clock."""

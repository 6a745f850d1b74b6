"""Calls the user's code. Job processes, the web pool, `nextcall call` and tests all use this."""

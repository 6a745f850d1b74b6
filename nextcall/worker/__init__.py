"""The worker: a supervisor that talks to Temporal, and the job processes that run users' code."""

"""nextcall beside Celery, Dramatiq, Huey and hand-written Temporal code. Run `make bench`."""

"""The records and rules of queued jobs, packs and batches."""

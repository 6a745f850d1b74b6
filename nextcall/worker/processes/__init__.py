"""The supervisor's side of the job processes."""

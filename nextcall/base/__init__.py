"""What every other package may use. Nothing here knows of jobs."""

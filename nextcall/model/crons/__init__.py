"""A cron job's record and rules."""

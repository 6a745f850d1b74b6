"""What runs inside a job process, and what it shares with the supervisor."""

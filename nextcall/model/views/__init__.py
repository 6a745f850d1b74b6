"""What `get`, `list`, `runs` and `status` show."""

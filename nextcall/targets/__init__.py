"""Jobs that are not Python: HTTP requests, commands and PHP agents, declared in a TOML file."""

"""Who may start now: polling, a queue's limits and its rate."""

"""The one path that runs a user's function, and the activities around it."""

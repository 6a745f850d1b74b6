"""An agent's record and rules."""

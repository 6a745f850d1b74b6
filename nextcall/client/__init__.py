"""The facade's side of Temporal."""

"""The `Store` that writes records to Temporal and reads them back."""

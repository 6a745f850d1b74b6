"""Creates the tables of the service's Django database."""

import service  # noqa: F401  It sets Django up.
from django.core.management import call_command
from django.db import connection

call_command("migrate")
connection.cursor().execute("CREATE TABLE orders (name TEXT)")

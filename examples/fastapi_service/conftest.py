"""The tests get a database of their own."""

import os
import tempfile

folder = tempfile.TemporaryDirectory()
os.environ["DATABASE_URL"] = f"sqlite:///{folder.name}/signups.sqlite3"

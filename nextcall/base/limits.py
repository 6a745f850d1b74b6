"""The numbers that several modules rely on. Times are in seconds."""

# The latest format of stored records, which they have in their field `v`.
FORMAT = 4

ARGUMENT_BYTES = 256 * 1024
ARGUMENT_DEPTH = 64
HEADER_BYTES = 2048
MESSAGE_BYTES = 32 * 1024
# An entry keeps this much of the messages that it has not waited for yet.
KEPT_MESSAGES = 100
KEPT_MESSAGE_BYTES = 256 * 1024
PACK_JOBS = 5000
# `add_many` begins with smaller packs, so that work starts soon, and on several workers.
FIRST_PACK_JOBS = 1000
PACK_BYTES = 1024 * 1024
# The steps and appended jobs that one activity runs, and so the notes that it keeps for `runs`.
RUNS_IN_AN_ACTIVITY = 25
FILTER_CHARS = 1000
ERROR_CHARS = 600
TRACEBACK_CHARS = 8000
# The verb `runs` returns at most this many rows.
MOST_RUNS = 10_000

# A cluster on SQL takes ids of 255 bytes, and we and its scheduler add suffixes to an entry's.
SERVER_ID_BYTES = 255
ID_BYTES = 220

# When many records are written one by one, this many writes go at once. More would be no faster on
# a small server, and would make its agents and cron jobs late.
WRITES_AT_ONCE = 4

LONGEST_BACKOFF = 600.0
# Someone else's server writes a Retry-After header. A mistake in one must not stop a job for good.
LONGEST_RETRY_AFTER = 86400.0

# A run that was scheduled longer ago than this first checks that it is still wanted.
FRESH = 0.25

# Timeouts are enforced in the worker, so Temporal's own is set out of reach.
FOREVER = 100 * 365 * 86400.0

# Temporal gives a worker's runs and leases to another once it has been silent for this long.
DEFAULT_LOST_AFTER = 40.0

# After this many lost workers in a row, a job runs isolated and `status` reports it.
SUSPICIOUS_LOSSES = 2
# After this many, the job is dead.
MOST_LOSSES = 10

# Temporal's dynamic configuration: what nextcall relies on, beyond the defaults.

# Without it, groups do not take turns.
matching.enableFairness:
  - value: true

# Priority and fairness are exact only with one partition. Raise both for a very busy queue.
matching.numTaskqueueReadPartitions:
  - value: 1
matching.numTaskqueueWritePartitions:
  - value: 1

# The columns for ids in PostgreSQL hold 255 characters, and the default is 1,000. This
# limit counts bytes, so an id that passes it always fits.
limit.maxIDLength:
  - value: 255

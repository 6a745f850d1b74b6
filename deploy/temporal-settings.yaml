# Temporal's dynamic configuration: what nextcall relies on, beyond the defaults.

# Without it, groups do not take turns.
matching.enableFairness:
  - value: true

# Priority and fairness are exact only with one partition. Raise both for a very busy queue.
matching.numTaskqueueReadPartitions:
  - value: 1
matching.numTaskqueueWritePartitions:
  - value: 1

# PostgreSQL's columns for ids hold this many characters.
limit.maxIDLength:
  - value: 255

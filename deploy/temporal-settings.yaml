# Temporal's dynamic configuration: what nextcall relies on, beyond the defaults.

# This turns fairness on for each task queue that gets a job with a group, so that groups take
# turns. Do not set matching.enableFairness instead. A task queue with fairness can drop a task when
# it moves to another node. That setting would cover workflow tasks too, which we cannot recover.
matching.autoEnableV2:
  - value: true

# A worker needs this to have a job delivered again, after Temporal has dropped its task.
history.enableStandaloneActivityOperatorCommands:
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

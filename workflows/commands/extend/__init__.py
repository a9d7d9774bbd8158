"""`extend`: a file, a corpus or a pipe.

`command` hands a corpus to `batch`, which distributes the tasks that `planning` makes. `conversion` converts a file,
and `shards` a shard, unless its output is up to date. Both get their samples from `extension`, and return the records
that `report` logs and counts.
"""

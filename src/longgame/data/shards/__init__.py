"""A log of any size, as shards of users on disk.

files → scatter: cells by bucket of users → shard: events in sessions → merge: one timeline
"""

from longgame.data.shards.sharded_log import ShardedLog
from longgame.data.shards.split import in_shards

__all__ = ["ShardedLog", "in_shards"]

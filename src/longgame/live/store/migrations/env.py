"""Alembic runs this, inside the transaction that `upgrade` hands it."""

from alembic import context

from longgame.live.store.migrations import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()

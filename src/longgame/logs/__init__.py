"""From files to one event table, then sessions, rewards, user states and item vectors."""

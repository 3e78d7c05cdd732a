"""From tables to events, impressions and sessions."""

"""Rewards, returns, and what each item does for them."""

"""Histories, features and the sequence model: what is known of a user at a request."""

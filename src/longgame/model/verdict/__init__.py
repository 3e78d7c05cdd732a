"""Judging a model on a log: its step, and the very list that it serves."""

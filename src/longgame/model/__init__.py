"""Fit, recommend, save and load: the pieces put together."""

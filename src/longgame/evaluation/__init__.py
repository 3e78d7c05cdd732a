"""Estimators, intervals and the verdict."""

"""Longgame learns decisions that pay off later."""

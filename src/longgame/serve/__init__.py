"""HTTP around `longgame.live`."""

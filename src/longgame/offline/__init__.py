"""One training loop, with ResAct and the baselines on it."""

"""Learning from the service's own traffic, in bulk, on top of what `fit` found."""

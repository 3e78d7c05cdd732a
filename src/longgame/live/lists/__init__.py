"""From a batch of requests to lists with probabilities, for each arm."""

"""From a request to a list: candidates, scores, rules and probabilities."""

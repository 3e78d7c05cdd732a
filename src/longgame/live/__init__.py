"""The exploring recommender, its store and the holdout."""

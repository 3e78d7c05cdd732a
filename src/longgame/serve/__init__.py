"""HTTP around the exploring recommender."""

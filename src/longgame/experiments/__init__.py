"""Named, seeded experiments: demo, compare and reproduce."""

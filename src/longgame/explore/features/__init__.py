"""A reward model over features in any units: numbers, categories and text."""

"""What is known about an unknown parameter, and how outcomes change that."""

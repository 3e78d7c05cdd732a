"""Learning the quickest route by travelling."""

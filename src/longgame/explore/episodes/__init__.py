"""Learning over episodes of many steps."""

"""What every other part shares: errors, transitions and the checked save format."""

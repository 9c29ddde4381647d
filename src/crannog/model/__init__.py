"""What every layer shares: specs, statuses, errors and wire formats."""

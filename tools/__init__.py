"""Programs for those who develop fusednll."""

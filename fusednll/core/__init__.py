"""What every layer shares: the record of a call, and the checks on arguments and shapes."""

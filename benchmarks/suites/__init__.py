"""One module for each suite, each with a `SUITE`."""

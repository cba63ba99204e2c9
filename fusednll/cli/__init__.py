"""The commands of `python -m fusednll`."""

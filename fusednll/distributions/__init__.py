"""Distributions whose negative log-likelihood is one kernel."""

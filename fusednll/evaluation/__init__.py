"""Judging forecasts: intervals, calibration and scores. Nothing here has a gradient or a kernel."""

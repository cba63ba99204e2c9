"""Each distribution's mathematics besides its loss, in plain torch: one `Law` for each family or wrapper."""

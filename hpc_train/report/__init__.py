"""The report and its plots, from result files alone. Nothing here needs torch."""

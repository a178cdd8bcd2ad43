"""`predict` at many conditions: a polar as a table and a plot, or one file for each condition."""

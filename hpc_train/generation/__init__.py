"""Making a data set by simulation."""

"""What every plot and every section of a report is made of. It imports Matplotlib."""

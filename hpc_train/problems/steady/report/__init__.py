"""The report's sections on predicted flow fields. Nothing here needs torch."""

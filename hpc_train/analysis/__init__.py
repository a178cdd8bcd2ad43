"""Pictures and summaries from result files. Nothing here needs torch."""

"""The report's sections on rollouts. A kind of problem adds a `View`. Nothing here needs torch."""

"""The only place where options become a trainer."""

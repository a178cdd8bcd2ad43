"""The built-in hooks: they write a run's files, show its progress, and ask it to save or stop."""

"""Many ordinary runs in one folder, and their summary."""

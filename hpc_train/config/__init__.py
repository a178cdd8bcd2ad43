"""Options and their types, the job files that hold them, and the user's classes that they name."""

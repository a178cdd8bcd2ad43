"""The conditions that a shape is predicted at: lists and tables of them, and angles of attack."""

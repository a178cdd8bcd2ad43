"""Cases that stay on their own points. `read.py` reads one, and `set_writer.py` writes many."""

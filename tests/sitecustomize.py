"""Python runs this as each process of a test starts, because tests/ is on its PYTHONPATH.

A short script spends much of its time collecting torch's objects, during the import and at exit.
The program avoids that by itself. This does the same for scripts, launchers and loader workers.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)

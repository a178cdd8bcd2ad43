"""Parts that watch a run: its files, its progress, and when it saves or stops."""

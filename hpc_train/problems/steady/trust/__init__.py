"""The error estimate on grids: the signals of a case, their calibration, and the warnings."""

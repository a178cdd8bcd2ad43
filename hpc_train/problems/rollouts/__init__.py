"""Flow in time, on any state: windows, the schedule, rollouts and their scores.

Nothing here knows of grids or meshes. A state is an array on `(channel, *places)`, with one channel
per target. A kind of problem says what the places are, through `Space` and `StepModel`.
"""

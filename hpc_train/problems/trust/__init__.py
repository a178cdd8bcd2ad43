"""How far a run can be trusted on a new case. Nothing here knows a kind of problem.

A kind describes any case as `Traits`, and lists its solved cases in `Setup.calibration_cases`.
`calibrating` measures those and stores them beside the weights. `Trust` is fitted to what is
stored, and gives each new case an `Estimate`.
"""

"""A campaign on Slurm: each round is a job that chooses cases, an array that solves them, and a
job that trains.

Only the choosing job submits. It first queues its own successor, so the campaign goes on however
any job ends. The successor then decides, from how each has ended, what to queue again.
"""

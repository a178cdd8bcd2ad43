"""Measuring time and memory, on the CPU and on CUDA devices."""

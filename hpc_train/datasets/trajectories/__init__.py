"""Shots whose fields change in time: reading them in windows, and writing them frame by frame."""

"""The flow problem: making its data, and its surrogate, losses and scores."""

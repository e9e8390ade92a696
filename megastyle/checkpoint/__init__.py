"""Weights on disk: a run's checkpoints, and Hugging Face folders."""

"""The operations that a step spends its time in, each with a path for CPUs and one for GPUs."""

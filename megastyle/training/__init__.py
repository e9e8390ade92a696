"""The one trainer. It knows tasks only through training.task."""

"""From a trained generator to text."""

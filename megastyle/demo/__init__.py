"""A small corpus in five styles. A language model wrote all of its texts."""

"""From users' files to an Arrow corpus, and from there to packed batches."""

"""From an Arrow corpus to packed batches."""

"""From records to an Arrow corpus: documents, tokenized parts, shards and splits."""

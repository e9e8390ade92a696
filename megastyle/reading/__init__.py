"""From users' files, however they were saved, to records of clean text."""

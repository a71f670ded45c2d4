"""One reader for each file format, all giving a Corpus."""

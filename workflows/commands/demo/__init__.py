"""`demo`: run the complete pipeline on bundled speech."""

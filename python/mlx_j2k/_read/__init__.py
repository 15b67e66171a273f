"""Where bytes are, and the reads that the extension leaves to Python."""

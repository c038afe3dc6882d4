"""What differs among hosted providers and among engines."""

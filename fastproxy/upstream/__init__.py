"""The HTTP/1.1 client that workers call providers with."""

"""Reading an answer, in any dialect: its events, its usage and its errors."""

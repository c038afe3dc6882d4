"""Reading a request's body, in any dialect."""

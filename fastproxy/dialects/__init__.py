"""What requests, answers and streams look like on the wire. Pure."""

"""What a prompt's text means for routing: its task, and whether it is private."""

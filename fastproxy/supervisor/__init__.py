"""Starting, watching and draining the processes of one gateway."""

"""The commands. They wire things together and decide nothing."""

"""What several nodes share through Redis or Valkey. Importing it needs the `cluster` extra."""

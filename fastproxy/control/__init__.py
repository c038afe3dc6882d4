"""The process behind the admin port."""

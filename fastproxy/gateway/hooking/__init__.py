"""Running a request's hooks: a file for each of their four methods."""

"""The clouds' own credentials, which expire. A cloud's library is imported only if it is used."""

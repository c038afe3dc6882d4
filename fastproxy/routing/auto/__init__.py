"""The `auto` selector: the cheapest model that can do the job."""

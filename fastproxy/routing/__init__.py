"""Where a request goes. Pure: values in, values out. `decide.decide` is the entrance."""

"""Other libraries' weights, as named arrays, from files and from the hub."""

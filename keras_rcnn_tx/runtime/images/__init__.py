"""Images: from files and arrays to 8-bit pixels of the right size, and back as pictures."""

"""`Slide` and `Patches`, and a file for each format of slide."""

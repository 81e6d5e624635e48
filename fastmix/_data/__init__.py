"""Input checks, and the row sources that algorithms read."""

"""`certainty`: measure the information that the narrowband carries about the highband."""

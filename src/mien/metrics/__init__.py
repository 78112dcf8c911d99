"""Arrays in, numbers out. Scores are fractions, and None where they are undefined."""

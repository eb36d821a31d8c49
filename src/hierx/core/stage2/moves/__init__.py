"""The Markov moves of which a sweep is made."""

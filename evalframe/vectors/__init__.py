"""One vector per utterance, and transforms of those vectors."""

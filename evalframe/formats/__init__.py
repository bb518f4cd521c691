"""Other people's files, in and out: lists, audio, vectors, scores and models."""

"""Trial lists and columns of scores: reading, joining and viewing them."""

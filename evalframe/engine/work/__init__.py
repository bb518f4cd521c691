"""Tasks, and the shapes of work that they make."""

"""From scores to figures, fusions and hard trials."""

"""From an experiment file, or a study's name, to settings."""

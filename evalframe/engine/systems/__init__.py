"""From audio or vectors to a trained system's scores."""

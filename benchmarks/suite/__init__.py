"""What all.py measures."""

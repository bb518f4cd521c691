"""The listening test: its blind server, its file of answers, and their analysis."""

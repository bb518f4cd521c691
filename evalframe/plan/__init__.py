"""From an experiment to the lists that a run works on, with every problem found on the way."""

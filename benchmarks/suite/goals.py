GOALS = {}


def run(*a):
    pass

"""Simulated mixtures and frames, and training without the engine."""

import tomllib
from functools import reduce

import numpy as np

import evalframe
from evalframe.stage import Batch
from evalframe.vectors.mixture import Mixture


def random_mixture(components, dimension, seed=0, spread=1.5):
    random, shape = np.random.default_rng(seed), (components, dimension)
    weights = random.dirichlet(np.full(components, 5))
    return Mixture(weights, random.normal(0, spread, shape), random.uniform(0.3, 1.5, shape))


def draw(mixture, count, seed=0):
    random = np.random.default_rng(seed)
    chosen = random.choice(len(mixture), count, p=mixture.weights)
    return random.normal(mixture.means[chosen], mixture.deviations[chosen]).astype(np.float32)


def states(stage, batches, state=None):
    """The state after each pass."""
    done = False
    while not done:
        working = state | stage.derive(state) if state else {}
        parts = [stage.accumulate(working, Batch(*batch, number=at)) for at, batch in enumerate(batches)]
        state, done = stage.update(state or {}, reduce(stage.merge, parts))
        yield state


def trained(stage, batches, state=None):
    *_, state = states(stage, batches, state)
    return state | stage.derive(state)


def run_systems(experiment, systems, out="run", **options):
    """Run these systems on the lists of an experiment file."""
    folder, protocol = experiment.parent, tomllib.loads(experiment.read_text())["protocol"]
    lists = {name: str(folder / protocol[name]) for name in ("audio", "enroll", "trials", "background", "cohort")}
    return evalframe.run(
        {"protocol": lists, "systems": systems}, out=folder / out, report=False, progress=False, **options
    )

"""What is known of the built-in stages before they run: the length of their vectors."""

import numpy as np

from evalframe.stage import Batch, Extractor, Trained, Transform
from evalframe.vectors import scatter
from evalframe.vectors.nap import Nap
from evalframe.vectors.projections import Center, Lda, Length, Wccn, Whiten
from evalframe.vectors.scaling import MinMax, Rank

KEEPING_THE_LENGTH = (Center, Length, MinMax, Nap, Rank, Wccn, Whiten)  # whitening drops only null directions


def extracted_length(extractor: Extractor, frame_length: int) -> int | None:
    """None where the footprint is only a guess or a bound, since no job may be refused on that."""
    if extractor.reads_tokens or type(extractor).footprint is Extractor.footprint:
        return None
    return extractor.footprint(frame_length).length


def transformed_length(transform: Transform, length: int) -> int | None:
    if type(transform) is Lda:
        return transform.dimension
    return length if type(transform) in KEEPING_THE_LENGTH else None


def check_length(stage: Trained, length: int) -> None:
    """Raise the InputError that training on vectors of this length would."""
    if isinstance(stage, scatter.LearnsScatter) and length > scatter.MAX_DIMENSION:
        stage.accumulate({}, Batch(np.empty((0, length), np.float32)))

"""GMM supervectors (Campbell, Sturim and Reynolds 2006)."""

import numpy as np

from evalframe.stage import Arrays, Extractor, Footprint, Items, register
from evalframe.vectors.mixture import Mixture
from evalframe.vectors.ubm import Relevance, Ubm, UbmSettings, map_offsets


@register
class Supervector(UbmSettings, Extractor):
    """An utterance's MAP means, each times the root of its weight over its deviation."""

    kind = "supervector"
    relevance: Relevance = 16

    @property
    def basis(self) -> Ubm:
        return self.ubm

    def footprint(self, dimension: int) -> Footprint:
        return Footprint(self.components * dimension)

    def check_frames(self, dimension: int) -> None:
        self.ubm.check_frames(dimension)

    def extract_all(self, state: Arrays, items: Items) -> np.ndarray:
        mixture = Mixture.of(state)
        means = map_offsets(np.asarray(items), self.components, self.relevance)
        means += (mixture.means / mixture.deviations).astype(means.dtype)
        means *= np.sqrt(mixture.weights).astype(means.dtype)[:, None]
        return means.reshape(len(means), -1)

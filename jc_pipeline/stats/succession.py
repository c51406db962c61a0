"""Which of a site's versions are still in use."""

import numpy as np

from jc_pipeline.stats.tally import Ints

_LATELY = 50  # tasks of a version, from which its share of the traffic is taken
_BY_CHANCE = 0.001


def still_in_use(versions: Ints) -> list[int]:
    """`versions` has a number for each task, in order of time. The one that ran most lately comes first.

    A version has ended once others have run for longer than its share, or its earlier pauses, can explain.
    """
    shares = {}
    for version in np.unique(versions).tolist():
        places = np.flatnonzero(versions == version)
        lately, silence = places[-_LATELY:], len(versions) - 1 - places[-1]
        share = len(lately) / (lately[-1] - lately[0] + 2)
        longest_pause = np.diff(places).max(initial=1) - 1
        if silence < 2 or silence <= longest_pause or (1 - share) ** silence >= _BY_CHANCE:
            shares[version] = len(lately) / (len(versions) - lately[0] + 1)
    return sorted(shares, key=shares.__getitem__, reverse=True)

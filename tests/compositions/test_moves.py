import numpy as np
from systems import (
    YSZ_CHARGES,
    ysz,
)

from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.compositions.moves import composition_moves
from ce_design.compositions.region import describe_region


def test_moves_for_zirconia_exchange_two_cations_with_one_vacancy():
    moves = composition_moves(describe_region(get_cluster_tables(ysz()).lattice, charges=YSZ_CHARGES))
    assert np.sum(moves[..., 0] >= 0, axis=1).tolist() == [3, 3]

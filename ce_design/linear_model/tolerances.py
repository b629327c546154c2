"""The tolerances and limits that several modules share, each with its reason."""

# Two cluster vectors are the same if their hashes differ by less. Rounding leaves about 1e-14, and one
# changed cluster in the largest cell allowed gives over 1e-7.
SAME_HASH = 1e-10

# One p × p matrix then takes 200 MB, a search holds about fifteen, and each decomposition takes many seconds.
MAX_PARAMETERS = 5000

# A singular value below this share of the largest is rounding noise, which starts near 1e-15.
RANK_TOLERANCE = 1e-9

# A row that costs nothing is priced at this share of the unit, so that prices can divide.
LEAST_PRICE = 1e-9

"""Sizes past which a study is refused instead of exhausting the machine."""

FILE_BYTES = 64 * 2**20
SPECIES, REACTIONS, ANALYSES = 100_000, 500_000, 1000  # of one file
SAMPLES = 10**9  # and any other count that a study asks for
NESTING = 150  # levels within one expression, calls of defined functions included
INCLUDE_DEPTH = 32
FUNCTION_EXPANSION = 200_000  # terms that calls of defined functions add to one expression
STOICHIOMETRY = 10**9
REACTANT_ORDER = 100  # of one species under mass action
OUTPUT_BYTES = 4 * 2**30  # of one simulation's results
MOLECULES = 2.0**53  # beyond this, adding one molecule is lost to rounding
EVENTS_PER_PATH = 1e11  # the default of the study setting `max_events`
ROWS = 10**6  # of one experiment
TABLE_LINES = 2**20  # as many as a spreadsheet saves
SITES = 200  # of one enhancer
ENHANCER_CASES = 20_000  # partial sums in its partition function
KNOTS = 5000  # points of one `interpolate`
NOISY_SPECIES = 60  # under the linear noise approximation, which solves for each pair

"""The largest input that is accepted. `docs/cohorts.md` states these limits to users."""

from phenoloom.core.durations import YEAR

MAX_CODES_READ = 1_000_000  # distinct pairs of code and label in the tables
MAX_CODES = 50_000  # codes in a model
MAX_DOMAINS = 50
MAX_STEPS = 10_000  # in one stay
MAX_CELLS = 500_000_000  # steps of all stays, and steps covered by all events
MAX_STAY = 150 * YEAR

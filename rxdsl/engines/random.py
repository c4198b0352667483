"""One SFC64 generator per lane (Doty-Humphrey; the same as NumPy's), as part of a program.

It takes a third fewer vector instructions than xoshiro256++ on CPUs that cannot rotate words.
"""

from rxdsl.codegen.program import Block
from rxdsl.codegen.vectormath import (
    BITS_OF_ONE,
    ROUGH_SERIES,
    from_word,
    integer,
    ln_from_parts,
    ln_parts,
    to_word,
)
from rxdsl.engines.rows import RANDOM
from rxdsl.model.expr import TIME, Expr, number, substitute, symbol

ONE_TO_TWO = symbol("uniform from one to two")
LOG_UNIFORM = symbol("log of a uniform")  # minus an exponential
JITTER = symbol("uniform from zero to one")
_EXPONENT, _RATIO = symbol("log exponent"), symbol("log ratio")
MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # (shift, factor)


def _rotated(word: Expr, by: int) -> Expr:
    return integer("or", integer("shl", word, by), integer("lshr", word, 64 - by))


def _one_to_two(bits: Expr) -> Expr:
    return from_word(integer("or", integer("lshr", bits, 12), BITS_OF_ONE))


def uniform_of_seed() -> Expr:
    """A number from zero to one that is unrelated to the lane's draws, and uses none up."""
    return _one_to_two(to_word(RANDOM[0])) - 1


def hash_to_uniform(salt: int) -> Expr:
    """A uniform number in [0, 1) from the generator's state, the time and `salt`.

    It is independent of the lane's draws and consumes none of them.
    """
    key = _mix_bits(integer("add", _mix_bits(to_word(RANDOM[0])), to_word(TIME)))
    return _one_to_two(_mix_bits(integer("add", key, to_word(number(salt))))) - 1


def _mix_bits(word: Expr) -> Expr:
    """SplitMix64's finaliser."""
    for shift, factor in MIXING_ROUNDS:
        word = integer("mul", integer("xor", word, integer("lshr", word, shift)), factor)
    return integer("xor", word, integer("lshr", word, 31))


def _next(words: list[Expr]) -> tuple[Expr, list[Expr]]:
    a, b, c, counter = words
    bits = integer("add", integer("add", a, counter), b)
    return bits, [
        integer("xor", b, integer("lshr", b, 11)),
        integer("add", c, integer("shl", c, 3)),
        integer("add", _rotated(c, 24), bits),
        integer("add", counter, 1),
    ]


def draws(jitter: bool) -> tuple[Block, Block]:
    """Blocks that refill ONE_TO_TWO, LOG_UNIFORM and, if asked, JITTER.

    The first two come from opposite halves of one word. Each has 52 random bits, taking its last
    20 from the other's first. So each is exact on its own, and the two are independent down to a
    probability of 2^-32.
    """
    bits, words = _next([to_word(row) for row in RANDOM])
    exponent, ratio = ln_parts(_one_to_two(_rotated(bits, 32)) - (1 - 2.0**-53))
    stores = {ONE_TO_TWO: _one_to_two(bits), _EXPONENT: exponent, _RATIO: ratio}
    if jitter:
        bits, words = _next(words)
        stores[JITTER] = _one_to_two(bits) - 1
    stores |= {row: from_word(word) for row, word in zip(RANDOM, words, strict=True)}
    return Block(stores), Block({LOG_UNIFORM: ln_from_parts(_EXPONENT, _RATIO, ROUGH_SERIES)})


def coarse_uniform() -> tuple[Expr, dict[Expr, Expr]]:
    """A number strictly between zero and one, from 32 bits, and the generator's next state."""
    bits, words = _next([to_word(row) for row in RANDOM])
    value = _one_to_two(integer("shl", integer("lshr", bits, 32), 32)) - (1 - 2.0**-33)
    return value, {row: from_word(word) for row, word in zip(RANDOM, words, strict=True)}


def one_draw() -> dict[Expr, Expr]:
    """The same without JITTER, all at once."""
    first, second = (dict(block.stores) for block in draws(jitter=False))
    parts = {row: first.pop(row) for row in (_EXPONENT, _RATIO)}
    return first | {LOG_UNIFORM: substitute([second[LOG_UNIFORM]], parts)[0]}

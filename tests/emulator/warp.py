"""Follows one warp through a kernel's machine code, to count its instructions and its waits.

Registers hold real values, so loops take their real trips and lanes diverge as on a card. Other
warps do not run, and what this one loads is up to the caller. An unknown instruction raises.
"""

import collections
import functools
import operator
import re

import numpy as np

LANES = np.arange(32, dtype=np.uint32)
INSTRUCTION_BYTES = 16
PARAMETERS = 0x210  # where they start among the constants
LINE_BYTES = 128
MAX_INSTRUCTIONS = 10**7

# Cycles until a result can be used, in round figures for an H100.
ARITHMETIC = 5
ON_CHIP = 30  # constants, shared memory, the first cache, conversions and special functions
OFF_CHIP = 600
SLOW = {"LDC", "LDS", "S2R", "S2UR", "SHFL", "MUFU", "I2F", "F2I", "F2F", "FRND", "R2UR", "FLO"}
NO_EFFECT = {"NOP", "BSSY", "BSYNC", "BREAK", "YIELD", "WARPSYNC", "CCTL", "ERRBAR", "CGAERRBAR"}
COMPARISONS = {name: getattr(operator, name.lower()) for name in "LT LE EQ NE GE GT".split()}
JOINS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
FUNCTIONS = {
    "RCP": np.reciprocal,
    "RSQ": lambda x: x**-0.5,
    "SQRT": np.sqrt,
    "EX2": np.exp2,
    "LG2": np.log2,
    "TANH": np.tanh,
}
TYPES = {"U32": "u4", "S32": "i4", "U64": "u8", "S64": "i8", "F32": "f4", "F64": "f8"}
ZEROS = np.zeros(32, np.uint32)
EVERY = np.ones(32, bool)


def _is_predicate(text):
    return text.lstrip("!U")[0] == "P"


@functools.cache
def _after(register, count=1):
    return re.sub(r"\d+", lambda number: str(int(number[0]) + count), register)


@functools.cache
def _address_parts(text):
    """[R4.64+UR4+0x10] as its registers and its offset."""
    parts = text[text.rindex("[") + 1 : -1].split("+")
    return [x for x in parts if "R" in x], sum(int(x, 16) for x in parts if "R" not in x)


@functools.cache
def _literal(text, kind):
    if "x" in text:
        return np.full(32, int(text, 16) % 2 ** (8 * int(kind[1])), f"u{kind[1]}").view(kind)
    return np.full(32, float(text.replace("QNAN", "NAN")), kind)


def _look_up(table, a, b, c):
    """Any function of three bits."""
    total = a ^ a
    for row in range(8):
        if table >> row & 1:
            total = total | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return total


def _type_in(modifiers, letters, default):
    return next((TYPES[x] for x in modifiers if x in TYPES and x[0] in letters), default)


class Warp:
    """`load(addresses)` gives the 32-bit words of device memory. Atomics return `ticket`."""

    def __init__(self, function, parameters, grid, threads, block, number, load, ticket=0):
        self.instructions = 0
        self.cycles = 0
        """If it had a multiprocessor to itself."""
        self.lines = 0
        """Of the cache, summed over its loads and stores."""
        self.stores = []
        """The addresses of each."""
        self._load = load
        self._ticket = ticket
        self._constants = np.zeros(2048, np.uint32)
        self._constants[:6] = threads, 1, 1, *grid, 1
        self._constants[PARAMETERS // 4 :][: len(parameters) // 4] = np.frombuffer(parameters, "u4")
        thread = LANES + np.uint32(32 * number)
        self._registers = collections.defaultdict(lambda: ZEROS)
        self._registers |= {"SR_TID.X": thread, "SR_LANEID": LANES, "PT": EVERY, "UPT": EVERY}
        self._registers["SR_CTAID.X"], self._registers["SR_CTAID.Y"] = (ZEROS + n for n in block)
        self._ready = collections.defaultdict(int)
        self._arrivals = {}
        self._shared = collections.defaultdict(int)
        with np.errstate(all="ignore"):
            self._run(function.instructions, thread < threads)

    def _run(self, code, lanes):
        """Lanes in the deepest call go first, and then the hindmost, so that they meet again."""
        waiting = {(0, 0): lanes}

        def send(where, which):
            if which is lanes or which.any():
                waiting[where] = waiting[where] | which if where in waiting else which

        while waiting:
            level, at = min(waiting)
            lanes = waiting.pop((level, at))
            guard, name, modifiers, operands = code[at]
            self.instructions += 1
            assert self.instructions < MAX_INSTRUCTIONS
            self.cycles += 1
            self._lanes = lanes & self._test(guard) if guard else lanes
            if name not in ("BRA", "CALL", "RET", "EXIT"):
                self._latency = ON_CHIP if name in SLOW else ARITHMETIC
                if name not in NO_EFFECT and (not guard or self._lanes.any()):
                    getattr(self, name.removeprefix("U"))(modifiers, *operands)
                send((level, at + 1), lanes)
                continue
            taken = self._lanes & ("DIV" not in modifiers)
            if name == "BRA" and _is_predicate(operands[0]):
                taken = taken & self._test(operands[0])
            send((level, at + 1), lanes & ~taken)
            self.cycles += ARITHMETIC
            if name == "RET":
                targets = self._get(operands[0])
                for target in set(targets[taken].tolist()):
                    send((level + 1, target // INSTRUCTION_BYTES), taken & (targets == target))
            elif name != "EXIT":
                send((level - (name == "CALL"), int(operands[-1], 16) // INSTRUCTION_BYTES), taken)

    def _register(self, name):
        self.cycles = max(self.cycles, self._ready[name])
        return self._registers[name]

    def _test(self, text):
        values = self._register(text.lstrip("!")) != 0
        return ~values if text[0] == "!" else values

    def _address(self, text):
        registers, offset = _address_parts(text)
        total = ZEROS + np.int64(offset)
        for name in registers:
            total = total + self._get(name.removesuffix(".64"), "i8" if ".64" in name else "i4")
        return total

    def _get(self, text, kind="u4"):
        if "R" not in text and "c" not in text.split("x")[0]:
            return _literal(text, kind)
        if text[0] in "-~|":
            change = {"-": operator.neg, "~": operator.invert, "|": abs}[text[0]]
            return change(self._get(text[1:].rstrip("|") if text[0] == "|" else text[1:], kind))
        if text[0] == "c":
            at = self._address(text) // 4
            low, high = self._constants[at], self._constants[at + 1]
        else:
            low = self._register(text)
            high = self._register(_after(text)) if kind[1] == "8" else None
        return (low if kind[1] == "4" else high.astype("u8") << np.uint64(32) | low).view(kind)

    def _set(self, name, values):
        if values.itemsize == 8:
            self._set(_after(name), (values.view("u8") >> np.uint64(32)).astype("u4"))
            values = values.view("u8").astype("u4")
        if name[-1] not in "ZT":
            values = values if values.dtype == bool else values.view("u4")
            self._registers[name] = np.where(self._lanes, values, self._registers[name])
            self._ready[name] = self.cycles + self._latency

    def _sum(self, target, rest, terms):
        """`rest` has the predicates that take the carries, and ends with those that give some."""
        first = next(i for i, text in enumerate(rest) if not _is_predicate(text))
        carries = [self._test(text) for text in rest[first:] if _is_predicate(text)]
        total = sum(term.astype("u8") for term in terms + carries)
        self._set(target, total.astype("u4"))
        for count, name in enumerate(rest[:first], 1):
            self._set(name, total >> np.uint64(32) >= count)

    def _addend(self, text):
        """A negated one is its complement and 1, whose carry counts."""
        if text[0] == "-" and "R" in text:
            return (~self._get(text[1:])).astype("u8") + np.uint64(1)
        return self._get(text)

    # Whole numbers

    def MOV(self, modifiers, target, source, *_):
        self._set(target, self._get(source, "u8" if "64" in modifiers else "u4"))

    LDC = S2R = S2UR = R2UR = MOV

    def CS2R(self, modifiers, target, source):
        self.MOV([] if "32" in modifiers else ["64"], target, source)

    def HFMA2(self, modifiers, target, a, b, high, low):
        """The compiler uses it to load a constant."""
        assert (a, b) == ("-RZ", "RZ")
        halves = [float(text.replace("QNAN", "NAN")) for text in (low, high)]
        self._set(target, np.tile(np.array(halves, "f2"), 32).view("u4"))

    def IADD3(self, modifiers, target, *rest):
        self._sum(target, rest, [self._addend(text) for text in rest if not _is_predicate(text)])

    VIADD = IADD3

    def IMAD(self, modifiers, target, *rest):
        a, b, c = (text for text in rest if not _is_predicate(text))
        if not {"WIDE", "HI"} & set(modifiers):
            self._sum(target, rest, [self._get(a) * self._get(b), self._get(c)])
            return
        a, b = (self._get(x, "u4" if "U32" in modifiers else "i4").astype("u8") for x in (a, b))
        total = a * b + self._get(c, "u8")
        if _is_predicate(rest[0]):
            self._set(rest[0], total < a * b)
        if "X" in modifiers:
            total = total + self._test(rest[-1])
        self._set(target, total if "WIDE" in modifiers else (total >> np.uint64(32)).astype("u4"))

    def LEA(self, modifiers, target, *rest):
        low, base, *high, shift = (text for text in rest if not _is_predicate(text))
        value = self._get(low, "i4" if "SX32" in modifiers else "u4").astype("u8")
        if high:
            value = value | self._get(high[0]).astype("u8") << np.uint64(32)
        value = value << self._get(shift) >> np.uint64(32 * ("HI" in modifiers))
        self._sum(target, rest, [value.astype("u4"), self._addend(base)])

    def SHF(self, modifiers, target, low, shift, high):
        kind = _type_in(modifiers, "US", None)
        value = (self._get(high).astype("u8") << np.uint64(32) | self._get(low)).view(f"{kind[0]}8")
        bits = 8 * int(kind[1])
        by = self._get(shift) % bits if "W" in modifiers else np.minimum(self._get(shift), bits)
        value = value << by if "L" in modifiers else value >> by
        self._set(target, (value >> np.uint32(32 * ("HI" in modifiers))).astype("u4"))

    def LOP3(self, modifiers, *operands):
        *targets, a, b, c, table, _ = operands
        value = _look_up(int(table, 16), *map(self._get, (a, b, c)))
        self._set(targets[-1], value)
        if len(targets) > 1:
            self._set(targets[0], value != 0)

    def PLOP3(self, modifiers, target, _, a, b, c, table, __):
        self._set(target, _look_up(int(table, 16), *map(self._test, (a, b, c))))

    def PRMT(self, modifiers, target, low, selector, high):
        both = self._get(high).astype("u8") << np.uint64(32) | self._get(low)
        chosen = (self._get(selector) >> np.uint32(4 * n) & np.uint32(7) for n in range(4))
        parts = (
            (both >> 8 * at & np.uint64(255)) << np.uint64(8 * n) for n, at in enumerate(chosen)
        )
        self._set(target, sum(parts).astype("u4"))

    def IABS(self, modifiers, target, source):
        self._set(target, abs(self._get(source, "i4")))

    def FLO(self, modifiers, target, source):
        highest = np.frexp(self._get(source))[1].astype("i4") - 1
        self._set(target, np.where("SH" in modifiers and highest >= 0, 31 - highest, highest))

    def SEL(self, modifiers, target, a, b, condition, kind="u4"):
        self._set(target, np.where(self._test(condition), self._get(a, kind), self._get(b, kind)))

    def VIMNMX(self, modifiers, target, a, b, is_min, addend="RZ", kind="i4"):
        kind = "u4" if "U32" in modifiers else kind
        a, b = self._get(a, kind) + self._get(addend, kind), self._get(b, kind)
        value = np.where(self._test(is_min), np.fmin(a, b), np.fmax(a, b))
        self._set(target, np.maximum(value, 0) if "RELU" in modifiers else value)

    def VIADDMNMX(self, modifiers, target, a, addend, b, is_min):
        self.VIMNMX(modifiers, target, a, b, is_min, addend)

    def VIMNMX3(self, modifiers, target, a, b, c, is_min):
        self.VIMNMX(modifiers, "R_", a, b, is_min)
        self.VIMNMX(modifiers, target, "R_", c, is_min)

    def _compare(self, modifiers, a, b, kind):
        a, b = self._get(a, kind), self._get(b, kind)
        unordered = np.isnan(a) | np.isnan(b)
        if modifiers[0] in ("NAN", "NUM"):
            return unordered == (modifiers[0] == "NAN")
        return np.where(unordered, len(modifiers[0]) > 2, COMPARISONS[modifiers[0][:2]](a, b))

    def ISETP(self, modifiers, target, _, a, b, other, of_low_words=None, kind="i4"):
        kind = "u4" if "U32" in modifiers else kind
        found = self._compare(modifiers, a, b, kind)
        if of_low_words:
            found = np.where(self._get(a) == self._get(b), self._test(of_low_words), found)
        (join,) = (JOINS[name] for name in modifiers if name in JOINS)
        self._set(target, join(found, self._test(other)))

    def P2R(self, modifiers, target, _, rest, mask):
        bits = sum(self._test(f"P{n}").astype("u4") << np.uint32(n) for n in range(7))
        self._set(target, bits & self._get(mask) | self._get(rest) & ~self._get(mask))

    def R2P(self, modifiers, _, source, mask):
        for n in range(7):
            if int(mask, 16) >> n & 1:
                self._set(f"P{n}", self._get(source) >> np.uint32(n) & np.uint32(1) != 0)

    # Floating point, always rounded to the nearest unless whole numbers depend on it

    def FADD(self, modifiers, target, a, b, kind="f4"):
        self._set(target, self._get(a, kind) + self._get(b, kind))

    def FMUL(self, modifiers, target, a, b, kind="f4"):
        self._set(target, self._get(a, kind) * self._get(b, kind))

    def FFMA(self, modifiers, target, a, b, c, kind="f4"):
        a, b, c = (self._get(text, kind).astype("f8") for text in (a, b, c))
        self._set(target, (a * b + c).astype(kind))

    DADD, DMUL, DFMA = (functools.partialmethod(each, kind="f8") for each in (FADD, FMUL, FFMA))
    FSETP, DSETP = (functools.partialmethod(f, kind=k) for f, k in ((ISETP, "f4"), (ISETP, "f8")))
    FSEL, FMNMX = (functools.partialmethod(each, kind="f4") for each in (SEL, VIMNMX))

    def FSET(self, modifiers, target, a, b, other):
        found = JOINS[modifiers[-1]](self._compare(modifiers[1:], a, b, "f4"), self._test(other))
        self._set(target, found.astype("f4"))

    def FCHK(self, modifiers, target, a, b):
        """No quotient is so extreme that it needs the slow way."""
        self._set(target, ~EVERY)

    def MUFU(self, modifiers, target, source):
        function = FUNCTIONS[modifiers[0].removesuffix("64H")]
        if modifiers[0].endswith("64H"):
            value = function((self._get(source).astype("u8") << np.uint64(32)).view("f8"))
            self._set(target, (value.view("u8") >> np.uint64(32)).astype("u4"))
        else:
            self._set(target, function(self._get(source, "f4")))

    def I2F(self, modifiers, target, source):
        exact = self._get(source, _type_in(modifiers, "US", "i4"))
        value = exact.astype(_type_in(modifiers, "F", "f4"))
        rounds_up = "RP" in modifiers and value < exact
        self._set(target, np.where(rounds_up, np.nextafter(value, value * 2), value))

    I2FP = I2F

    def _rounded(self, modifiers, source):
        ways = {"TRUNC": np.trunc, "FLOOR": np.floor, "CEIL": np.ceil}
        way = next((ways[name] for name in modifiers if name in ways), np.rint)
        return way(self._get(source, _type_in(modifiers, "F", "f4")))

    def F2I(self, modifiers, target, source):
        kind = _type_in(modifiers, "US", "i4")
        value = np.nan_to_num(self._rounded(modifiers, source).astype("f8"))
        self._set(target, value.clip(np.iinfo(kind).min, np.iinfo(kind).max).astype(kind))

    def FRND(self, modifiers, target, source):
        self._set(target, self._rounded(modifiers, source))

    def F2F(self, modifiers, target, source):
        self._set(target, self._get(source, TYPES[modifiers[1]]).astype(TYPES[modifiers[0]]))

    # Memory, and other threads

    def _touch(self, text):
        addresses = self._address(text)
        lines = set((addresses[self._lanes] // LINE_BYTES).tolist())
        self.lines += len(lines)
        return addresses, lines

    def _words(self, modifiers, register):
        count = 4 if "128" in modifiers else 2 if "64" in modifiers else 1
        return [(4 * n, _after(register, n)) for n in range(count)]

    def LDG(self, modifiers, target, address):
        addresses, lines = self._touch(address)
        if "STRONG" in modifiers:
            self._arrivals.clear()
        arrival = max(self._arrivals.setdefault(line, self.cycles + OFF_CHIP) for line in lines)
        self._latency = max(arrival - self.cycles, ON_CHIP)
        for offset, name in self._words(modifiers, target):
            self._set(name, self._load(addresses + offset))

    def STG(self, modifiers, address, source):
        addresses, _ = self._touch(address)
        for offset, name in self._words(modifiers, source):
            self._get(name)
            self.stores.append(addresses[self._lanes] + offset)

    LD, ST, REDG = LDG, STG, STG

    def ATOMG(self, modifiers, _, target, address, source):
        self._touch(address)
        self._latency = OFF_CHIP
        self._set(target, ZEROS + self._ticket)

    def LDS(self, modifiers, target, address):
        addresses = self._address(address).tolist()
        for offset, name in self._words(modifiers, target):
            self._set(name, np.array([self._shared[at + offset] for at in addresses], "u4"))

    def STS(self, modifiers, address, source):
        addresses = self._address(address)[self._lanes]
        for offset, name in self._words(modifiers, source):
            words = self._get(name)[self._lanes]
            self._shared.update(zip((addresses + offset).tolist(), words.tolist(), strict=True))

    def SHFL(self, modifiers, _, target, source, other, __):
        lanes = {"BFLY": LANES ^ self._get(other), "IDX": self._get(other)}[modifiers[0]]
        self._set(target, self._get(source)[lanes % 32])

    def BAR(self, modifiers, *_):
        self.cycles += ON_CHIP

    def MEMBAR(self, modifiers):
        self.cycles += OFF_CHIP

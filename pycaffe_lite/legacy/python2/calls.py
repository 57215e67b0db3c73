"""Library functions that take or give other things than they did. Every call looks here first."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import BuiltinMethodType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from pycaffe_lite.legacy.python2 import arrays, order, patterns, pictures, printing, strings
from pycaffe_lite.legacy.python2.arrays import widened
from pycaffe_lite.legacy.python2.order import iterated
from pycaffe_lite.legacy.python2.strings import as_bytes, as_string, as_text

Function = Callable[..., Any]
"""As a rule, it is called with the library's function, and then with that one's arguments."""


def _taking(convert: Function, places: slice = np.s_[:], keywords: Any = ()) -> Function:
    """Converts the arguments in those places, and those keywords or, for None, all of them."""

    def rule(function: Function, /, *arguments: Any, **options: Any) -> Any:
        converted = list(arguments)
        converted[places] = map(convert, arguments[places])
        for name in options:
            if keywords is None or name in keywords:
                options[name] = convert(options[name])
        return function(*converted, **options)

    return rule


def _sized(places: slice) -> Function:
    return _taking(arrays.size, places, arrays.SIZE_KEYWORDS)


def _instead(replacement: Function) -> Function:
    return lambda function, /, *arguments, **options: replacement(*arguments, **options)


def _as_method(replacement: Function) -> Function:
    """For a compiled method, bound or not."""

    def rule(function: Function, /, *arguments: Any, **options: Any) -> Any:
        owner = [function.__self__] if isinstance(function, BuiltinMethodType) else []
        return replacement(*owner, *arguments, **options)

    return rule


def _content_or_name(value: Any) -> Any:
    """For a function that takes a file's bytes or its name. No name holds a null character."""
    return as_bytes(value) if isinstance(value, str) and "\0" in value else as_text(value)


def _names_as_strings(value: Any) -> Any:
    if isinstance(value, GeneratorType):
        return map(_names_as_strings, value)
    if isinstance(value, list):  # in place, since os.walk reads its list of folders again
        value[:] = map(as_string, value)
    return tuple(map(_names_as_strings, value)) if type(value) is tuple else as_string(value)


def _giving_names(function: Function, /, *arguments: Any, **options: Any) -> Any:
    """File names were strings, unless `unicode` was passed."""
    result = function(*map(as_text, arguments), **options)
    is_unicode = any(isinstance(each, str) and each != as_string(each) for each in arguments)
    return result if is_unicode else _names_as_strings(result)


def _extreme(function: Function, /, *arguments: Any, **options: Any) -> Any:
    items = iterated(*arguments) if len(arguments) == 1 else arguments
    return function(items, **{"key": arrays.widened_scalar} | options)


def _iter(function: Function, source: Any, *sentinel: Any) -> Any:
    return iter(as_value(source), *sentinel) if sentinel else iter(iterated(source))


def _bytearray(function: Function, source: Any = b"", *codec: str) -> Any:
    return function(source if codec else as_bytes(source), *codec)


def _linspace(function: Function, /, *arguments: Any, **options: Any) -> Any:
    return _sized(np.s_[2:3])(function, *map(widened, arguments), **options)


def _most_common(function: Any, n: int | None = None) -> list[tuple[Any, int]]:
    return sorted(order.items_of(function.__self__), key=operator.itemgetter(1), reverse=True)[:n]


def _popitem(mapping: dict[Any, Any]) -> tuple[Any, Any]:
    if not mapping:
        return mapping.popitem()
    key = order.keys_of(mapping)[0]
    return key, mapping.pop(key)


def _ordered_dict(function: Function, /, *sources: Any, **keywords: Any) -> Any:
    pairs = [order.items_of(each) if order.is_unordered(each) else each for each in sources]
    return function(*pairs, **dict(order.items_of(dict(reversed(keywords.items())))))


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {as_text(key): _for_json(value[key]) for key in iterated(value)}
    return list(map(_for_json, value)) if isinstance(value, (list, tuple)) else as_text(value)


def _json(function: Function, obj: Any, *more: Any, **options: Any) -> Any:
    return function(_for_json(obj), *more, **{"separators": (", ", ": ")} | options)


def _with_sorted_keys(table: Any) -> Any:
    """pandas sorted the columns or labels that came in dictionaries without an order."""
    if type(table) is list:
        return list(map(_with_sorted_keys, table))
    return (
        dict(sorted(table.items(), key=operator.itemgetter(0)))
        if order.is_unordered(table)
        else table
    )


def _signed_sum(function: Function, /, *arguments: Any, **options: Any) -> Any:
    total = function(*arguments, **options)
    return total.astype(np.int64) if isinstance(total, np.uint64) else total


def _with_promotion(function: Any) -> Any:
    """Not `as_value`, whose result cannot be pickled for a worker."""
    return adapted(function) if isinstance(function, np.ufunc) else function


def _signed_checksum(function: Function, content: Any, *start: int) -> int:
    return int(np.uint32(function(as_bytes(content), *start)).view(np.int32))


FIRST = np.s_[:1]
SECOND = np.s_[1:2]
# For each rule, "package: functions". A built-in type counts as a package, and * is any.
RULES: list[tuple[Function, str]] = [
    (
        _taking(as_bytes, keywords=("data", "key", "value", "input", "string", "buffer")),
        """_struct: *; _hashlib: *; _md5: *; _sha1: *; _sha2: *; base64: *; binascii: *; zlib: *;
        bz2: compress decompress; _io: BytesIO; builtins: memoryview; subprocess: communicate;
        socket: send sendall; urllib: quote quote_plus; posix: write; nt: write; ctypes: *;
        Transaction: *; Cursor: *; Environment: open_db; lmdb: put get delete set_key set_range;
        plyvel: put get delete; leveldb: Put Get Delete;
        *: ParseFromString MergeFromString FromString Datum""",
    ),
    (_taking(as_bytes, FIRST), "numpy: frombuffer"),
    (_taking(_content_or_name, FIRST, ["data"]), "IPython: Image Audio"),
    (_taking(as_bytes, SECOND), "hashlib: new; zipfile: writestr; array: array"),
    (_taking(as_bytes, np.s_[:2]), "hmac: new update"),
    (_taking(as_bytes, np.s_[2:3], ["data"]), "PIL: frombytes frombuffer"),
    (
        _taking(as_text, keywords=None),
        """cv2: *; PIL: *; matplotlib: *; h5py: *; skimage: *; pycaffe_lite: *; google: *; nt: *;
        shutil: *; genericpath: exists isfile isdir getsize; os: makedirs;
        json: loads; ctypes: CDLL LoadLibrary""",
    ),
    (_giving_names, "posix: listdir getcwd; nt: listdir getcwd; os: walk getenv; glob: glob iglob"),
    (
        _taking(iterated),
        """builtins: list tuple enumerate; str: join; list: extend; _csv: reader;
        itertools: chain product permutations combinations cycle islice zip_longest groupby;
        collections: deque; heapq: nlargest nsmallest; numpy: fromiter""",
    ),
    (_signed_checksum, "zlib: crc32 adler32; binascii: crc32"),
    (_extreme, "builtins: max min"),
    (_iter, "builtins: iter"),
    (_bytearray, "builtins: bytearray"),
    (_instead(printing.str_of), "builtins: str"),
    (_instead(strings.decode), "_codecs: decode"),
    (_instead(strings.encode), "_codecs: encode"),
    (_instead(order.new_dict), "builtins: dict"),
    (_as_method(printing.format_fields), "str: format"),
    (_as_method(strings.encode), "str: encode"),
    (_as_method(order.copy_of), "dict: copy"),
    (_as_method(_popitem), "dict: popitem"),
    (_as_method(strings.splitlines), "str: splitlines"),
    (_as_method(strings.translate), "str: translate"),
    (_taking(patterns.of_bytes, FIRST), "re: compile match search findall finditer"),
    (_as_method(patterns.split), "re: split; Pattern: split"),
    (_as_method(patterns.sub), "re: sub; Pattern: sub"),
    (_taking(_with_promotion, FIRST), "functools: partial; _functools: reduce; itertools: starmap"),
    (_json, "json: dump dumps"),
    (_taking(_with_sorted_keys, FIRST, ["data"]), "pandas: DataFrame Series from_dict"),
    (_signed_sum, "pandas: sum"),
    (_ordered_dict, "collections: OrderedDict"),
    (_most_common, "collections: most_common"),
    (_sized(np.s_[:0]), "numpy: *"),
    (_sized(FIRST), "numpy: zeros ones empty full ndarray identity indices random random_sample"),
    (_sized(SECOND), "numpy: tile pad roll split array_split choice"),
    (_sized(np.s_[2:3]), "numpy: uniform normal randint"),
    (_sized(np.s_[:]), "numpy: eye rand randn hanning hamming; ndarray: reshape resize repeat"),
    (_sized(np.s_[1:]), "numpy: reshape resize repeat"),
    (_sized(np.s_[:]), "pycaffe_lite: reshape"),
    (_linspace, "numpy: linspace logspace"),
    (_taking(widened, FIRST), "numpy: fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2"),
    (_taking(widened, FIRST), "numpy: percentile quantile"),
    (_taking(arrays.mask_as_indices, SECOND), "numpy: delete insert"),
    (_taking(arrays.promoted, SECOND), "numpy: choose"),
    (pictures.as_pillow6, "PIL: resize thumbnail convert"),
    (pictures.fit, "PIL: fit pad"),
    (pictures.resize, "skimage: resize"),
    (pictures.rescale, "skimage: rescale"),
    (arrays.masked_divide, "numpy: divide"),
    (arrays.select, "numpy: select"),
    (arrays.unique, "numpy: unique"),
    (arrays.gradient, "numpy: gradient"),
    (_taking(arrays.as_float, FIRST), "numpy: fix"),
    (arrays.where, "numpy: where"),
    (arrays.clip, "numpy: clip; ndarray: clip"),
    (arrays.argsort, "numpy: argsort argpartition; ndarray: argsort argpartition"),
]
_BY_NAME = {
    (package.strip(), name): rule
    for rule, groups in RULES
    for package, names in (group.split(":") for group in groups.split(";"))
    for name in names.split()
}


@functools.cache
def _rule(module: str, name: str) -> Function | None:
    if module.startswith(str(__package__)):
        return None
    package = module.partition(".")[0]
    keys = (package, name), ("*", name), (package, "*")
    return next((_BY_NAME[key] for key in keys if key in _BY_NAME), None)


def _home(function: Any) -> Any:
    """The name of a function's module, or of the type of a compiled method."""
    if module := getattr(function, "__module__", None):
        return module
    owner = getattr(function, "__self__", None)
    if isinstance(owner, ModuleType):
        return owner.__name__
    if owner is None and isinstance(function, BuiltinMethodType):
        return "cv2"  # its functions name no module
    kind = getattr(function, "__objclass__", type(owner))
    is_basic = kind.__module__ in ("builtins", "re") or kind is np.ndarray
    return kind.__name__ if is_basic else kind.__module__


def adapted(function: Any) -> Any:
    """What to call in the place of `function`: mostly itself, so that it sees its caller."""
    if type(function) is np.ufunc:
        return functools.partial(arrays.call_ufunc, function)
    name = getattr(function, "__name__", None)
    home = _home(function)
    rule = _rule(home, name) if type(name) is type(home) is str else None
    return functools.partial(rule, function) if rule else function


def as_value(function: Any) -> Function:
    """For a function that translated code hands on, as to `map`."""
    call = adapted(function)
    return lambda *arguments: strings.received(call(*arguments))

"""A digest of the types and values that each operator gives. With an argument, it lists them."""
import hashlib, sys, warnings
import numpy as np

warnings.simplefilter('ignore')
types = 'bool uint8 int8 uint16 int32 int64 uint64 float32 float64'.split()
values = [True, 3, -3, 200, 300, 40000, 70000, 2 ** 40, 2.5, 1e40]
values += [np.array(100).astype(each)[()] for each in types] + [np.int64(-300), np.array(300), np.array(0.1)]
values += [np.array([100, 7]).astype(each) for each in types]

def added(a, b):
    a = a.copy() if isinstance(a, np.ndarray) else a
    a += b
    return a

def divided(a, b):
    a = a.copy() if isinstance(a, np.ndarray) else a
    a /= b
    return a

operations = [
    ('+', lambda a, b: a + b), ('-', lambda a, b: a - b), ('*', lambda a, b: a * b), ('/', lambda a, b: a / b),
    ('//', lambda a, b: a // b), ('%', lambda a, b: a % b), ('&', lambda a, b: a & b), ('<', lambda a, b: a < b),
    ('+=', added), ('/=', divided), ('minimum', np.minimum), ('divide', np.divide),
    ('true_divide', np.true_divide), ('where', lambda a, b: np.where(True, a, b)),
]
for name, operation in operations:
    lines = []
    for a in values:
        for b in values:
            try:
                result = np.asarray(operation(a, b))
                lines.append('%s %s' % (result.dtype, ' '.join('%.6g' % (each + 0.) for each in result.ravel().tolist())))
            except (TypeError, ValueError):
                lines.append('refused')
            if sys.argv[1:]:
                print repr(a), np.asarray(a).dtype, name, repr(b), np.asarray(b).dtype, '=', lines[-1]
    print name, hashlib.md5('\n'.join(lines)).hexdigest()

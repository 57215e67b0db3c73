import logging, sys
import numpy as np

third = 1 / 3.
print third, 0.1 + 0.2, 1e11, 1e12, 123456789012.5, 1e16, 1e-5, -0.0, float('nan'), 1j / 3, (1 + 1j) / 3
print str(third), repr(third), `third`, [third], (third,), {1: third}, map(str, [third]), unicode(third)
print '%s %r %5.2f %10s|%-4d|%c %% %*d' % (third, third, third, 2.5, 3.7, 65, 3, 1), '%(a)s %(a)r' % {'a': third}, '%s' % [third]
print '{} {!r} {!s} {:20} {:.3} {:.2f} {x[0]} {:>7}'.format(third, third, third, third, third, third, [1], x=[third]), format(third)
for value in np.float32(third), np.float64(third), np.uint8(3), np.bool_(1), np.float32(1e8), np.float32(1e-5), np.float64(1e15):
    print value, [value], str(value), repr(value), '%s' % value, '{} {:14}'.format(value, value), {'k': (value,)}
print np.float32([third, 1e8]), repr(np.arange(3.)), np.arange(2000), repr(np.zeros((0, 3))), repr(np.arange(2000)), np.array(third)
print np.array(['a', 'b'])[0], list(np.array(['a'])), np.array(['a'], 'S').tolist(), np.where([0, 1]), np.zeros((2, 3)).shape
print 'a',
print
print 'b\n', 'c\t', 'd',
sys.stdout.write('e')
print 'f'
nested = [1]
nested.append(nested)
print nested, ['\xff\n', "it's", u'\xe9'], set(), frozenset([1])
print 'last',

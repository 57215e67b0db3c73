# -*- coding: latin-1 -*-
import sys, string, traceback, operator
import cStringIO, ConfigParser, Queue, urllib, urllib2, __builtin__
from itertools import izip, imap
from collections import Iterable, OrderedDict
import numpy as np
from numpy import *

reload(sys)
sys.setdefaultencoding('utf8')

print 7 / 2, -7 / 2, 7 / 2., 7L / 2, True / 2, 0755, 1 <> 2, `3`
print (np.arange(5) / 2).tolist(), (np.arange(3) / 2.).tolist(), np.uint8(7) / 2, (9 / np.array([2, 4])).tolist()
print np.divide(np.array([7]), 2).tolist(), (np.array([7, 9]) / [2, 2]).tolist(), product([2, 3]), np.int(2.5)

a = np.arange(6)
view = a[:]
a /= 2
calls = []
def where():
    calls.append(1)
    return 4
a[where():] /= 2
print view.tolist(), len(calls)

class Meta(type):
    pass

class Thing(object):
    __metaclass__ = Meta
    size = 9
    size /= 2
    def __div__(self, other):
        return 'divided'
    def __nonzero__(self):
        return False
    def __iter__(self):
        return self
    def next(self):
        self.size /= 2
        if not self.size:
            raise StopIteration
        return self.size
    def keys(self):
        return 'own keys'

print type(Thing).__name__, Thing() / 2, bool(Thing()), list(Thing()), Thing().keys(), iter([5]).next()

d = OrderedDict([('b', 1), ('a', 2)])
print d.keys()[-1], d.values() + [3], d.items()[0], d.has_key('c'), list(d.itervalues())
print range(3) + [1], map(str, xrange(2)), filter(None, 'ab'), zip('a', 'b'), map(None, [1], [2, 3])
print round(2.5), round(-0.5), round(0.125, 2), reduce(operator.add, [1, 2]), cmp(1, 2), long('3')
print sorted([1, 3, 2], lambda x, y: y - x), list(izip([1], imap(abs, [-1]))), isinstance([], Iterable)
print isinstance('a', basestring), unicode(3), sys.maxint > 2 ** 30, string.join(['a', 'b'], '-'), len('C:\users')
print urllib.quote('a b'), Queue.Queue().empty(), np.fromstring(np.arange(2, dtype=np.uint8).tostring(), np.uint8).tolist()
print ('a', 'tuple')

def pair((x, y), z):
    if x:
	return x + y + z
    else:
        return 0

out = cStringIO.StringIO()
print >>out, \
    pair((1, 2), 3)
exec "executed = 4"
print out.getvalue().strip(), executed

try:
    pair((1, 2), 'three')
except TypeError, error:
    print [frame[1] for frame in traceback.extract_tb(sys.exc_info()[2])]
try:
    raise ValueError, 'cause'
except (KeyError, ValueError), error:
    print error.message


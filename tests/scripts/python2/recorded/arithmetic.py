import datetime, functools, math, operator, random, sys
from math import floor
from fractions import Fraction
import numpy as np
import numpy.random as npr
import scipy.sparse
from numpy import divide

print math.ceil(375 / 32.0) * 32 / 375, floor(1.9) / 2, map(math.ceil, [-0.5, 7]), floor(float('inf'))
print np.ceil(7) / 2, np.floor(np.array([7, 9])) / 2, np.trunc(7) / 2, np.round(7) / 2, np.rint(7) / 2, np.fix(7) / 2
print round(7) / 2, round(np.float32(2.5)), round(1250, -2), int(2.9) / 2, abs(-7) / 2, math.trunc(7.5) / 2
print divide(7, 2), np.true_divide(7, 2), operator.div(7, 2), operator.truediv(7, 2), eval('7 / 2'), reduce(operator.div, [99, 2, 2])
print datetime.timedelta(microseconds=7) / 2, Fraction(7) / 2, (scipy.sparse.csr_matrix([[7]]) / 2).toarray()
print np.matrix([[7]]) / 2, np.ma.array([7, 9], mask=[0, 1]) / 2, np.array([7, 9]) / xrange(2, 4), [7, 9] / np.int64(2)
print 2 ** -1, 2 ** 70, [2 ** 70], oct(8), hex(255), divmod(-7, 2), sum([0.1] * 10) == 1
try:
    print (-8) ** 0.5
except ValueError:
    print 'no root'

image = np.array([200, 100, 250, 30], np.uint8)
total = 0
for pixel in image:
    total += pixel
print total / image.size, image[1] - 104, 21 * image[3] + image[3], sum(image), image.sum() / 8, pow(image[0], 2)
print image[0] << 8, -1 * image[0], np.add(image[0], 100), np.square(image[0]), reduce(operator.mul, image, 1), divmod(image[0], 300)
print image + 300, image * -1, image + np.int64(100), np.maximum(image, 300), np.where(image > 99, image, -1), image.clip(np.int64(50), 255) * 2, np.clip(image, 0, 99.5)
image[1] = image[1] - 104
image[2] += 10
image -= np.int64(1)
print image, [0] * np.int64(2), np.int64(2) * 'a'
score = np.float32(0.1)
print score > 0.1, 0 < score <= 0.1, score == 0.1, np.float32([0.1]) > np.float64(0.1), repr(score * 3), max(0.1, score) * 1
print (np.ones(1, np.float32) * np.sqrt(2)).dtype, np.linspace(score, 1, 3).dtype, np.fft.fft(np.ones(2, np.float32)).dtype
grid = np.arange(9).reshape(3, 3)
print grid[[[0, 1], [1, 2]]], grid[[slice(1), slice(2)]], grid[[0, 1]].shape
ties = np.float32(np.arange(60) * 7 % 3)
print ties.argsort().tolist(), np.argsort(-ties.astype(int))[:9], np.argpartition(ties, 5)[:5]

print None < 0, 'a' > 5, [] < (), max(1, 2.), cmp(None, 1), np.float32(1) > None, len > 0
class Version(object):
    def __init__(self, number):
        self.number = number
    def __cmp__(self, other):
        return cmp(self.number, other.number)
print Version(1) == Version(1), Version(1) != Version(1), max(Version(1), Version(2)).number
i = 7
pairs = [[i * j for j in range(2)] for i, _ in enumerate('abc')]
print i, j, pairs

for seed in 3, 'name', 0.5, -4, np.int64(9):
    random.seed(seed)
    items = range(30)
    random.shuffle(items)
    print items[:6], random.randint(0, 9), random.randrange(5), random.randrange(3, 40, 4), random.choice('abcdef'),
    print random.sample(items, 3), random.sample(items, 7), random.uniform(1, 2), random.gauss(0, 1), random.randint(0, 2 ** 60)
print random.Random(5).randint(1, 100), random.Random(5).sample(set('abcdef'), 2)
npr.seed(3)
print npr.permutation(6), npr.randint(0, 9, 3), npr.choice(9, 3, replace=False), npr.randn()

pixels = np.uint8([200, 100])
print np.array([7, 9.], object) / 2, np.ma.divide(7, 2), np.select([pixels > 150], [pixels], -1), np.choose([0, 1], [pixels[0], -1])
print np.unique([np.nan, np.nan]), np.unique([[1], [2]], return_inverse=True)[1], np.delete([5, 6, 7], np.array([True, False, False]))
print np.percentile(np.float32([1, 2]), 50).dtype, isinstance(np.int64(1), (str, int)), isinstance(pixels[0], int), score in [0.1]
print functools.partial(np.add, 100)(pixels[0]), operator.iadd(pixels[0], 100), eval('[i for i in (1, 2)]'), i, sys.version_info[0]
print np.zeros((0, 5)) == [], [] != np.ones((2, 5)), np.ones(2) == np.ones(3), np.ones(2) == 'content'
print (np.ones((2, 1)) == [1, 2]).tolist(), (np.array(['a', 'b']) != 'a').tolist(), (np.ones(1) == []).shape

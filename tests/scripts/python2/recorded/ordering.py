import collections, itertools, json

words = 'aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person'.split()
print hash('cat'), hash(''), hash(-1), hash(2.5), hash((1, 'a')), hash('\xff'), hash(2 ** 70)
for count in 3, 6, 15:
    some = words[:count]
    numbered = dict(zip(some, range(count)))
    print numbered, numbered.values(), numbered.copy().keys(), dict(numbered).keys()
    print list(set(some)), [word for word in {each for each in some}], set(some) - set(words[1:3]), set(some) & set(words[2:9])
    print set(some) | set(['x']), dict((word, i) for i, word in enumerate(set(some)))
literal = {'a1': 1, 'b2': 2, 'c3': 3, 'd4': 4, 'e5': 5, 'f6': 6, 'g7': 7, 'h8': 8, 'i9': 9}
print literal, dict(lr=1, momentum=2, decay=3, steps=4), {'cat', 'dog', 'cow', 'bus'}, {8, 0, 16}
print zip(literal, literal.values()) == literal.items() == list(literal.iteritems()) == list(itertools.izip(literal, literal.itervalues()))
print ','.join(literal), list(enumerate(literal))[:2], max(literal, key=len), sorted(literal, key=len), next(iter(literal))
first, second = {'loss': 1, 'accuracy': 2}
print first, second, (lambda *names: names)(*{'b': 1, 'a': 2}), literal.popitem()
print {10: 0, 3: 0, -7: 0, 1000: 0}, {(0, 1): 0, (1, 0): 0, (2, 2): 0}, {0.5: 0, 0.25: 0, 2.0: 0}, list(set(range(100, 0, -7)))
counts = collections.defaultdict(int)
for word in words:
    counts[word[0]] += 1
print counts.items(), collections.Counter(words).most_common(3), collections.OrderedDict.fromkeys(words[:4]).keys()
seen = set()
for word in words:
    seen.add(word)
seen.remove('cat')
print list(seen), seen.pop(), seen.pop(), isinstance(seen, set)
print type(seen) is set, collections.OrderedDict({'loss': 1, 'accuracy': 2, 'b': 3}).keys(), collections.OrderedDict(loss=1, accuracy=2, b=3).keys()
print json.dumps({'loss': [{'b': 1, 'a': 2}], 'accuracy': 2, 'b': 3}, indent=1).split('\n')

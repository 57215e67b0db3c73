# -*- coding: utf-8 -*-
import array, base64, binascii, cPickle, csv, glob, gzip, hashlib, io, json, os, re, string, struct, subprocess, sys, tempfile, zlib
from cStringIO import StringIO
import h5py, lmdb
import numpy as np
from PIL import Image

every = ''.join(chr(code) for code in range(256)) + '\xc3\xa9'
for mode in 'wb', 'w+b':
    with open('every.bin', mode) as out:
        out.write(every)
        out.writelines([b'\xff\xd8', struct.pack('<H2s', 200, '\x80a')])
content = open('every.bin', 'rb').read()
print len(content), os.path.getsize('every.bin'), content[:258] == every, ord(content[200]), content[65], repr(content[-6:])
print struct.unpack('<H2s', content[-4:]), np.fromstring(content, np.uint8).sum(), np.frombuffer(content, np.uint8)[-8:], bytearray(content)[255]
print hashlib.md5(content).hexdigest(), repr(hashlib.sha1('a').digest()[:4]), zlib.crc32('a'), zlib.decompress(zlib.compress(every)) == every
digest = hashlib.new('sha256')
digest.update(every)
print digest.hexdigest()[:8], 'data:' + base64.b64encode('\xff\xd8'), repr(base64.decodestring('/9g=')), binascii.hexlify('\x80')
print '\xff'.encode('hex'), repr('ff'.decode('hex')), 'a'.encode('base64'), '%c' % 200 == '\310', isinstance(content, bytes), str(bytearray([65]))
print len('é'), len(u'é'), len('é'.decode('utf-8')), u'é'.encode('utf-8') == 'é', repr(u'é'.encode('latin-1')), len(unicode('é', 'utf-8')), 'é', repr(r'\é')
print np.uint8([200, 65]).tostring() == '\xc8A', array.array('B', '\xc8')[0], io.BytesIO('\xc8').read() == '\xc8', json.dumps(['a']), json.dumps('é')

os.mkdir('é')
open('é/è.txt', 'w').write('à 1\nb 2\n')
print os.listdir('é'), glob.glob('é/*.txt') == [os.path.join('é', 'è.txt')], list(os.walk('é')) == [('é', [], ['è.txt'])]
print [line.split() for line in open('é/è.txt')], open('é/è.txt').readlines(), np.loadtxt(open('é/è.txt'), usecols=[1])
with open('table.csv', 'wb') as out:
    csv.writer(out).writerow(['é', 1])
print list(csv.reader(open('table.csv', 'rb'))), open('table.csv', 'rU').read() == 'é,1\n'
json.dump([1], open('list.json', 'wb'))
print json.load(open('list.json'))
with gzip.open('lines.gz', 'wb') as out:
    out.write('a\n\xff\n')
    print >>out, 'b'
print [line[0] for line in gzip.open('lines.gz')], list(iter(gzip.open('lines.gz').readline, ''))
with tempfile.NamedTemporaryFile() as out:
    out.write('\xff')
    out.seek(0)
    print repr(out.read())

held = StringIO()
Image.fromarray(np.full((3, 5), 200, np.uint8)).save(held, 'png')
picture = Image.open(StringIO(held.getvalue()))
print held.getvalue()[:4] == '\x89PNG', picture.size, Image.frombytes('L', (5, 3), picture.tobytes()).getpixel((0, 0))

database = lmdb.open('db', map_size=10 ** 6)
with database.begin(write=True) as writing:
    writing.put('%02d' % 7, every)
    writing.put(key='08'.encode('ascii'), value='\xff')
cursor = database.begin().cursor()
print [('key ' + key, len(value)) for key, value in cursor], cursor.set_key('08'), cursor.item(), list(cursor.iternext(values=False))

with h5py.File('names.h5', 'w') as out:
    out['names'] = np.array(['cat', 'dog'], 'S3')
    names = out['names'][:]
    print names[0] == 'cat', names == 'dog', [name + '!' for name in names], out['names'][1]

# Pickled by Python 2: ['\xe9', u'\xe9', np.uint8([200])]
old = ("(lp1\nS'\\xe9'\np2\naV\xe9\np3\nacnumpy.core.multiarray\n_reconstruct\np4\n(cnumpy\nndarray\np5\n(I0\ntS'b'\ntRp6\n(I1\n(I1\nt"
       "cnumpy\ndtype\np7\n(S'u1'\nI0\nI1\ntRp8\n(I3\nS'|'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\xc8'\ntba.")
print cPickle.loads(old), cPickle.loads(cPickle.dumps([every, np.float32(-2), set([1])]))[1:]
print re.split(r'\W*', 'a, b'), re.compile('(,)*').split('a,b,c', 1), re.sub('x*', '-', 'axb'), re.compile('(a)').sub(r'\1\1', 'aba', 1)
print re.findall(r'[\x80-\xff]', 'a\xe9'), 'a\x0cb\n'.splitlines(), 'a,b'.translate(None, ','), 'ab'.translate(string.maketrans('a', 'c'))

import cPickle
import caffe

net = caffe.Net('deploy.prototxt', 'net.caffemodel', caffe.TEST)
full = caffe.Net('full_conv.prototxt', 'net.caffemodel', caffe.TEST)
pairs = {'fc': 'fc-conv'}

for old, new in pairs.iteritems():
    if not full.params.has_key(new):
        raise KeyError, 'no layer ' + `new`
    for i in xrange(len(net.params[old])):
        full.params[new][i].data.flat = net.params[old][i].data.flat
    print '%s: %s -> %s' % (old, net.params[old][0].data.shape, full.params[new][0].data.shape)

full.save('full_conv.caffemodel')
with open('weights.pkl', 'w') as f:
    cPickle.dump(dict((k, v[0].data) for k, v in full.params.items()), f)
print sorted(cPickle.load(open('weights.pkl')).keys())

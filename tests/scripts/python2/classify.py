#!/usr/bin/env python
import os, sys
os.environ['GLOG_minloglevel'] = '1'
caffe_root = '../'
sys.path.insert(0, caffe_root + 'python')
import numpy as np
import caffe

caffe.set_device(0)
caffe.set_mode_gpu()
net = caffe.Net('deploy.prototxt', 'net.caffemodel', caffe.TEST)

blob = caffe.proto.caffe_pb2.BlobProto()
blob.ParseFromString(open('mean.binaryproto').read())
mu = np.array(caffe.io.blobproto_to_array(blob), dtype=np.float)[0].mean(1).mean(1)

transformer = caffe.io.Transformer({'data': net.blobs['data'].data.shape})
transformer.set_transpose('data', (2,0,1))
transformer.set_mean('data', mu)

image = caffe.io.load_image(sys.argv[1])
h, w = image.shape[:2]
side = net.blobs['data'].width
crop = image[(h - side) / 2:(h + side) / 2, (w - side) / 2:(w + side) / 2]
net.blobs['data'].data[...] = transformer.preprocess('data', crop)
out = net.forward()
prob = out[out.keys()[0]][0]

for name, b in net.blobs.iteritems():
	print name + '\t' + str(b.data.shape)
labels = map(lambda line: line.strip(), file('labels.txt'))
best = sorted(zip(prob, labels), key=lambda (p, label): -p)[0]
print 'predicted', best[1], 'with %.3f' % best[0]

import sys
import os.path as osp
sys.path.insert(0, osp.join(osp.dirname(__file__), 'lib'))

import caffe
from caffe import layers as L
import numpy as np

n = caffe.NetSpec()
n.data, n.label = L.Python(module='feeds.layer', layer='Halves', ntop=2, param_str=str(dict(batch=33)))
n.score = L.InnerProduct(n.data, num_output=2)
n.loss = L.SoftmaxWithLoss(n.score, n.label)
with open('train.prototxt', 'wb') as f:
    f.write(str(n.to_proto()))
with open('solver.prototxt', 'w') as f:
    print >>f, 'net: "train.prototxt" base_lr: 0.5 lr_policy: "step" stepsize: 40 gamma: 0.5 max_iter: 60'

caffe.set_mode_gpu()
solver = caffe.SGDSolver('solver.prototxt')
niter = 60
accuracy = np.zeros(niter / 20)
for it in range(niter):
    solver.step(1)
    if it % 20 == 19:
        blobs = solver.net.blobs
        accuracy[it / 20] = np.mean(blobs['score'].data.argmax(1) == blobs['label'].data)
print 'batch', solver.net.blobs['data'].num, 'rate', solver.lr, 'learned', accuracy[-1] > 0.9

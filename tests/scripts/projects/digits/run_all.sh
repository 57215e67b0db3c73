#!/usr/bin/env sh
# Raw files -> LMDB -> mean -> training -> score. Run it from $CAFFE_ROOT.
set -e

HERE=examples/digits
TOOLS=./build/tools
export PYTHONPATH=$PYTHONPATH:./python

for SET in train t10k; do
  rm -rf $HERE/${SET}_lmdb
  build/examples/mnist/convert_mnist_data.bin data/$SET-images data/$SET-labels \
    $HERE/${SET}_lmdb --backend=lmdb
done
$TOOLS/compute_image_mean -backend=lmdb $HERE/train_lmdb $HERE/mean.binaryproto

GLOG_logtostderr=1 $TOOLS/caffe train --solver=$HERE/solver.prototxt -gpu 0,1 $@ 2> $HERE/train.log
$TOOLS/caffe.bin test -model $HERE/net.prototxt -weights $HERE/digits_iter_40.caffemodel \
  -gpu all -iterations 2 2> $HERE/test.log
python -c "import caffe; print(caffe.Net('$HERE/net.prototxt', '$HERE/digits_iter_40.caffemodel', caffe.TEST).forward()['accuracy'])"

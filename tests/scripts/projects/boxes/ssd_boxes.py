# Writes the nets, the solver and a job script, and starts the job.
import os, stat, subprocess, sys
sys.path.insert(0, 'python')
import caffe
from caffe.model_libs import *

gpus = "0,1,2,3"
batch_size = 9 / len(gpus.split(","))
job_dir = "jobs/boxes"
make_if_not_exist(job_dir)

def trunk(train):
    net = caffe.NetSpec()
    net.data, net.label = CreateAnnotatedDataLayer("boxes_lmdb", batch_size=batch_size, train=train,
        output_label=True, label_map_file="labels.prototxt", transform_param=dict(scale=1. / 255))
    net.conv = L.Convolution(net.data, num_output=8, kernel_size=16, stride=8, pad=4,
        weight_filler=dict(type='xavier'))
    net.relu = L.ReLU(net.conv, in_place=True)
    return net, CreateMultiBoxHead(net, data_layer='data', from_layers=['relu'], use_batchnorm=False,
        min_sizes=[18], aspect_ratios=[[]], num_classes=3, prior_variance=[0.1, 0.1, 0.2, 0.2],
        kernel_size=3, pad=1)

net, heads = trunk(True)
net.loss = L.MultiBoxLoss(*(heads + [net.label]), propagate_down=[True, True, False, False],
    multibox_loss_param=dict(num_classes=3, overlap_threshold=0.4, code_type=P.PriorBox.CENTER_SIZE))
print >> open(job_dir + "/train.prototxt", 'w'), net.to_proto()

net, heads = trunk(False)
net.rows = L.Reshape(net.mbox_conf, shape=dict(dim=[0, -1, 3]))
net.prob = L.Softmax(net.rows, axis=2)
net.flat = L.Flatten(net.prob, axis=1)
net.found = L.DetectionOutput(heads[0], net.flat, heads[2], detection_output_param=dict(
    num_classes=3, nms_param=dict(nms_threshold=0.3), keep_top_k=5, code_type=P.PriorBox.CENTER_SIZE))
net.detection_eval = L.DetectionEvaluate(net.found, net.label, detection_evaluate_param=dict(
    num_classes=3, overlap_threshold=0.5, name_size_file="name_size.txt"))
print >> open(job_dir + "/test.prototxt", 'w'), net.to_proto()

solver = caffe_pb2.SolverParameter(train_net=job_dir + "/train.prototxt",
    test_net=[job_dir + "/test.prototxt"], test_iter=[8], test_interval=100, max_iter=100,
    test_initialization=False, base_lr=0.005, type="Adam", momentum=0.9, lr_policy="fixed",
    eval_type="detection", ap_version="11point", random_seed=1, solver_mode=P.Solver.GPU,
    snapshot_prefix=job_dir + "/boxes")
print >> open(job_dir + "/solver.prototxt", 'w'), solver

job_file = job_dir + "/boxes.sh"
with open(job_file, 'w') as f:
    f.write('cd %s\n' % os.getcwd())
    f.write('./build/tools/caffe train --solver="%s/solver.prototxt" \\\n' % job_dir)
    f.write('--gpu %s 2>&1 | tee %s/boxes.log\n' % (gpus, job_dir))
os.chmod(job_file, stat.S_IRWXU)
print "batch", batch_size
sys.stdout.flush()
subprocess.call(job_file, shell=True)

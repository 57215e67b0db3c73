# Recorded with py-faster-rcnn's extensions, built by Cython 0.29.
import numpy as np
from nms.cpu_nms import cpu_nms
from utils.cython_bbox import bbox_overlaps

random = np.random.RandomState(0)
corners = random.randint(0, 12, (60, 2))
boxes = np.hstack([corners, corners + random.randint(0, 10, (60, 2))]).astype(np.float)
dets = np.column_stack([boxes, random.randint(0, 9, 60) / 8.0]).astype(np.float32)
for threshold in 0.1, 0.25, 0.3, 0.5, 0.7:
    print threshold, cpu_nms(dets, threshold)
for tenths in range(1, 10):
    pair = np.float32([[0, 0, 9, 9, 1], [0, 0, 9, tenths - 1, 0]])
    print cpu_nms(pair, tenths / 10.0),
print cpu_nms(dets[:0], 0.3)
print bbox_overlaps(boxes[:6], boxes[10:14] + 0.25).tolist()
print bbox_overlaps(boxes[:0], boxes).shape, bbox_overlaps(boxes, boxes).dtype

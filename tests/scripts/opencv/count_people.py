# usage: python count_people.py photo.jpg model.caffemodel deploy.prototxt
import sys
import cv2 as cv
import numpy as np

CLASSES = ["background", "person"]

cv.setNumThreads(1)
net = cv.dnn_DetectionModel(sys.argv[2], sys.argv[3])
net.setPreferableBackend(cv.dnn.DNN_BACKEND_OPENCV)
net.setPreferableTarget(cv.dnn.DNN_TARGET_CPU)
net.setInputSize(24, 24)
net.setInputScale(1.0 / 127.5)
net.setInputMean((127.5, 127.5, 127.5))
net.setInputSwapRB(True)

img = cv.imread(sys.argv[1])
found = []
for frame in (img, cv.flip(img, 1), cv.resize(img, None, fx=3, fy=2)):
    classIds, confs, bbox = net.detect(frame, confThreshold=0.45, nmsThreshold=0.2)
    if len(classIds) != 0:
        for classId, confidence, box in zip(classIds.flatten(), confs.flatten(), bbox):
            cv.rectangle(frame, box, color=(0, 255, 0), thickness=2)
            cv.putText(frame, CLASSES[classId].upper(), (box[0] + 10, box[1] + 30),
                       cv.FONT_HERSHEY_COMPLEX, 1, (0, 255, 0), 2)
            found.append([classId, confidence * 100] + list(box))
    print("%d people" % len(classIds))
np.save("result.npy", found)

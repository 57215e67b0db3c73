# USAGE: python detect_faces.py -i photo.png -p deploy.prototxt -m faces.caffemodel
import argparse
import numpy as np
import cv2

ap = argparse.ArgumentParser()
ap.add_argument("-i", "--image", required=True)
ap.add_argument("-p", "--prototxt", required=True)
ap.add_argument("-m", "--model", required=True)
ap.add_argument("--backend", type=int, default=cv2.dnn.DNN_BACKEND_DEFAULT,
                choices=(cv2.dnn.DNN_BACKEND_DEFAULT, cv2.dnn.DNN_BACKEND_HALIDE))
args = vars(ap.parse_args())

try:
    net = cv2.dnn.readNetFromCaffe("older/" + args["prototxt"], args["model"])
except cv2.error:
    net = cv2.dnn.readNetFromCaffe(args["prototxt"], args["model"])
net.setPreferableBackend(args["backend"])

image = cv2.imread(args["image"])
(h, w) = image.shape[:2]
net.setInput(cv2.dnn.blobFromImage(cv2.resize(image, (24, 24)), 0.02, (24, 24), (104.0, 177.0, 123.0)))
if net.getLayer(0).outputNameToIndex("im_info") != -1:
    net.setInput(np.array([[24, 24, 1.6]], dtype=np.float32), "im_info")
last = net.getLayer(net.getLayerId(net.getLayerNames()[-1]))
assert last.type == "DetectionOutput"
detections = net.forward(net.getUnconnectedOutLayersNames())[0]

faces = []
for i in range(0, detections.shape[2]):
    if detections[0, 0, i, 2] > 0.5:
        faces.append(detections[0, 0, i, 3:7] * np.array([w, h, w, h]))
np.save("result.npy", faces)

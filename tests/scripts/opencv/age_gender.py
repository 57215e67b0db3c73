import cv2 as cv
import numpy as np

MEAN = (78.4, 87.8, 114.9)

faceNet = cv.dnn.readNet("face.onnx")
ageNet = cv.dnn.readNet("age.caffemodel", "age.prototxt")
genderNet = cv.dnn.readNet("caffe", np.fromfile("gender.caffemodel", np.uint8),
                           np.fromfile("gender.prototxt", np.uint8))

frame = cv.imread("photo.png")
faceNet.setInput(cv.dnn.blobFromImage(frame, 0.01, (16, 16), MEAN, True, False))
x = int(faceNet.forward()[0].argmax())
blob = cv.dnn.blobFromImage(frame[:, x:x + 20], 0.02, (16, 16), MEAN, swapRB=False)

results = []
for net in (ageNet, genderNet):
    net.setInput(blob)
    results += list(net.forward()[0])
    t, _ = net.getPerfProfile()
    print("time : %.3f ms" % (t * 1000.0 / cv.getTickFrequency()))
np.save("result.npy", results)

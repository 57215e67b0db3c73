import numpy as np
import cv2 as cv

net = cv.dnn.readNetFromCaffe("colour.prototxt", "colour.caffemodel")
centres = np.load("centres.npy").transpose().reshape(2, 7, 1, 1)
net.getLayer(net.getLayerId("class8_ab")).blobs = [centres.astype(np.float32)]
net.getLayer(net.getLayerId("conv8_rh")).blobs = [np.full([1, 7], 2.606, np.float32)]

frame = cv.imread("photo.png").astype("float32") / 255.0
lab = cv.cvtColor(frame, cv.COLOR_BGR2LAB)
L = cv.split(cv.resize(lab, (16, 16)))[0]
L -= 50
net.setInput(cv.dnn.blobFromImage(L / 50))
ab = net.forward("class8_ab")[0, :, :, :].transpose((1, 2, 0))
ab = cv.resize(ab, (frame.shape[1], frame.shape[0]))
np.save("result.npy", np.concatenate((lab[:, :, :1], ab), axis=2))

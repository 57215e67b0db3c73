import cv2
import numpy as np


class CropLayer(object):
    def __init__(self, params, blobs):
        self.top = self.left = 0

    def getMemoryShapes(self, inputs):
        (large, small) = inputs
        self.top = (large[2] - small[2]) // 2
        self.left = (large[3] - small[3]) // 2
        return [[large[0], large[1], small[2], small[3]]]

    def forward(self, inputs):
        (h, w) = inputs[1].shape[2:]
        return [inputs[0][:, :, self.top:self.top + h, self.left:self.left + w]]


net = cv2.dnn.readNetFromCaffe("hed.prototxt", "hed.caffemodel")
cv2.dnn_registerLayer("Crop", CropLayer)

image = cv2.imread("photo.png")
(H, W) = image.shape[:2]
net.setInput(cv2.dnn.blobFromImage(image, scalefactor=0.02, size=(W, H), mean=(104.0, 116.7, 122.7),
                                   swapRB=False, crop=False))
np.save("result.npy", net.forward()[0, 0])

import caffe
from minibatch import get_minibatch


class Halves(caffe.Layer):
    def setup(self, bottom, top):
        self.batch = eval(self.param_str)['batch']
        self.batch /= 2

    def reshape(self, bottom, top):
        self.data, self.label = get_minibatch(self.batch)
        top[0].reshape(*self.data.shape)
        top[1].reshape(self.batch)

    def forward(self, bottom, top):
        top[0].data[...] = self.data
        top[1].data[...] = self.label

    def backward(self, top, propagate_down, bottom):
        pass

import numpy as np
import numpy.random as npr

npr.seed(03)


def get_minibatch(size):
    cells = npr.randint(0, 4, size)
    data = np.eye(4, dtype=np.float)[cells]
    return data, cells / 2

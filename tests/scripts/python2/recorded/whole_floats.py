"""Recorded with NumPy 1.11, the last to take floats as indices and sizes."""
import math
import numpy as np

kind = np.float32([1])[0]
row = np.zeros(6)
row[2 * kind:2 * kind + 2] = 1
row[kind] += 3
grid = np.arange(12).reshape(3., math.ceil(3.5))
print row.tolist(), grid[kind, 2.], grid[:round(1.6), ::2.].tolist(), grid[np.floor(2.5)].tolist()
print np.zeros((2., kind)).shape, np.ones(shape=np.round([1.6, 3])).shape, np.reshape(grid, (6., -1)).shape, np.tile(row, 2.).size
print np.linspace(0, 1, 3.).tolist(), np.random.choice(9, size=np.round(0.25 * 8), replace=False).shape, np.random.rand(2.).shape
print np.repeat([0.5], 2.).tolist(), np.full(2., 1.).tolist(), np.eye(2.).shape

import numpy as np
import skimage.io
from skimage.color import rgb2grey
from skimage.draw import circle
from skimage.measure import compare_mse, compare_psnr, compare_ssim
from skimage.morphology import watershed
from skimage.transform import pyramid_gaussian, rescale, resize
from skimage.util import pad

random = np.random.RandomState(0)
colour = random.randint(30, 256, (17, 23, 3)).astype(np.uint8)
floats = random.rand(17, 23, 3)


def show(title, array):
    weights = np.cos(np.arange(array.size))
    print title, array.dtype, array.shape, '%.4f' % weights.dot(array.ravel())


for order in 0, 1, 3:
    show(order, resize(colour, (8, 31), order))
    show(order, resize(np.float32(floats[..., 0]), (41, 9), order=order, mode='reflect'))
show('range', resize(colour, (30, 30, 3), preserve_range=True, mode='edge'))
show('blurred', resize(floats, (5, 7), anti_aliasing=True))
show('volume', resize(floats, (5, 7, 2)))
show('mask', resize(floats[..., 0] > 0.5, (5, 7)))
for scale in 0.4, 1.7, (0.5, 2):
    show(scale, rescale(np.float32(floats), scale))
show('all axes', rescale(floats, 0.7, multichannel=False))
print [level.shape for level in pyramid_gaussian(floats, max_layer=2)]
skimage.io.imsave('a.png', floats)
show('saved', skimage.io.imread('a.png'))
show('grey', skimage.io.imread('a.png', as_grey=True))
skimage.io.imsave('b.png', floats[..., 0])
show('deep', skimage.io.imread('b.png').astype(int))
show('rgb2grey', rgb2grey(colour))
show('circle', np.array(circle(3, 4, 2.5, (5, 9))))
show('pad', pad(colour, 1, 'edge'))
print watershed(np.array([[0, 1, 5, 2, 1, 0]]), np.array([[1, 0, 0, 0, 0, 2]])).tolist()
other = floats ** 2
print '%.6f %.6f' % (compare_mse(floats, other), compare_psnr(floats, other))
print '%.6f' % compare_ssim(floats, other, multichannel=True)

import zlib
import numpy as np
import scipy
import scipy.ndimage
from PIL import Image, ImageDraw, ImageFont, ImageOps

random = np.random.RandomState(0)
colour = random.randint(0, 256, (17, 23, 3)).astype(np.uint8)
floats = random.randn(9, 11)


def show(title, picture):
    array = np.asarray(picture)
    print title, array.dtype, array.shape, zlib.crc32(array.tobytes())


show('bytescale', scipy.misc.bytescale(floats))
from scipy.misc import *
show('range', bytescale(np.float32(floats), -1, 1, 200, 10))
show('whole', bytescale(colour.astype(np.int64) * 3))
show('flat', bytescale(np.ones((2, 2))))
for size in (8, 30), [20, 7, 3], 0.6, 150:
    for method in 'nearest', 'bilinear', 'bicubic', 'lanczos':
        show(method, imresize(colour, size, method))
show('stretched', imresize(floats, (5, 5)))
show('kept', imresize(floats, (5, 5), 'nearest', 'F'))
show('planes', imresize(colour.transpose(2, 0, 1), (5, 6)))
show('rotated', imrotate(colour, 30))
show('filtered', imfilter(colour, 'find_edges'))
show('fixed', toimage(floats, cmin=0, cmax=1))
show('wide', toimage(floats, high=1000, mode='I'))
show('palette', fromimage(toimage(colour[..., 0] % 3, pal=colour[0, :3])))
imsave('a.png', colour)
for options in {}, {'flatten': True}, {'mode': 'L'}, {'mode': 'YCbCr'}, {'mode': 'RGBA'}:
    show(options, imread('a.png', **options))
show('ndimage', scipy.ndimage.imread('a.png'))
imsave('b.png', floats)
show('saved', imread('b.png'))
Image.fromarray(colour[..., 0] > 99).save('c.png')
show('bits', imread('c.png'))
Image.fromarray(colour[..., 0].astype(np.uint16) * 200).save('d.png')
show('deep', imread('d.png'))
print comb(5, 2), factorial(4), round(logsumexp([0, 0]), 6)

picture = Image.fromarray(colour)
show('default', picture.resize((10, 31)))
show('unbound', Image.Image.resize(picture, (10, 31)))
show('grey', picture.convert('L'))
show('fit', ImageOps.fit(picture, (34, 34)))
for method in Image.ANTIALIAS, Image.LINEAR, Image.CUBIC:
    show(method, picture.resize((31, 5), method))
show('box', picture.resize((31, 5), Image.BICUBIC, (2, 3, 20, 15)))
show('alpha', Image.fromarray(np.dstack([colour, colour[::-1, :, 0]])).resize((31, 5), 2))
for size in (5, 5), (20, 9), (99, 99):
    small = Image.open('a.png')
    small.thumbnail(size, Image.ANTIALIAS)
    show(small.format, small)
ImageFont.core = None  # without FreeType, every Pillow has the same default font
font = ImageFont.load_default()
draw = ImageDraw.Draw(picture)
print font.getsize('cat 0.9'), draw.textsize('dog', font), draw.textsize('a\nlonger', font=font)

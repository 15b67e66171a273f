"""Both wavelets and both colour transforms, forwards and back."""

import numpy as np

K = 1.230174104914001
WEIGHTS = (0.443506852043971, 0.882911075530934, -0.052980118572961, -1.586134342059924)
TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


def _lift(x, start, reversible, inverse):
    """Down the columns of interleaved `x`, in place."""
    if len(x) == 1 and start % 2:
        halved = np.trunc(x / 2) if reversible else x / 2
        x[:] = halved if inverse else x * 2
    if len(x) < 2:
        return
    even, odd = (slice((start + parity) % 2, None, 2) for parity in (0, 1))
    if inverse and not reversible:
        x[even], x[odd] = x[even] * K, x[odd] / K
    for step in range(2 if reversible else 4)[:: 1 if inverse else -1]:
        rows = odd if step % 2 else even
        mirrored = np.concatenate([x[1:2], x, x[-2:-1]])
        total = (mirrored[:-2] + mirrored[2:])[rows]
        if reversible:
            change = total // 2 if step else -((total + 2) // 4)
        else:
            change = -WEIGHTS[step] * total
        x[rows] += change if inverse else -change
    if not inverse and not reversible:
        x[even], x[odd] = x[even] / K, x[odd] * K


def _bands(x, area):
    return [x[(area.y0 + o // 2) % 2 :: 2, (area.x0 + o) % 2 :: 2] for o in range(4)]


def analyse(samples, area, reversible):
    """One level: LL, HL, LH and HH."""
    x = samples.astype(float)
    _lift(x, area.y0, reversible, False)
    _lift(x.T, area.x0, reversible, False)
    return _bands(x, area)


def synthesise(bands, area, reversible):
    x = np.empty(area.shape)
    for view, band in zip(_bands(x, area), bands, strict=True):
        view[:] = band
    _lift(x.T, area.x0, reversible, True)
    _lift(x, area.y0, reversible, True)
    return x


def from_rgb(r, g, b, reversible):
    if reversible:
        return (r + 2 * g + b) // 4, b - g, r - g
    return np.tensordot(np.linalg.inv(TO_RGB), [r, g, b], 1)


def to_rgb(y, cb, cr, reversible):
    if reversible:
        g = y - (cb + cr) // 4
        return cr + g, g, cb + g
    return np.tensordot(TO_RGB, [y, cb, cr], 1)

"""From the flat outputs of a GPU's launches to the arrays that users get."""

import math

import mlx.core as mx

from .._backend import Job
from .._devices import Stream


class Assembly:
    """Cuts the sub-batches' flat outputs into `arrays`, one for each group."""

    def __init__(self, job: Job) -> None:
        self.arrays: list[mx.array] = []
        self._job = job
        self._shapes = job.plan.shapes()
        self._images: list[mx.array] = []  # of a group that is not complete yet
        self._rows: list[mx.array] = []  # of an image that is not complete yet

    def add(
        self, words: mx.array, outputs: list[list[int]], stream: Stream
    ) -> list[mx.array]:
        """Returns the arrays that it made, for the caller to evaluate."""
        axis, start, made = 2 if self._job.plan.planar else 1, 0, []
        flat = mx.view(words, self._job.dtype, stream=stream)

        def joined(arrays: list[mx.array], axis: int) -> mx.array:
            if len(arrays) > 1:
                arrays[:] = [mx.concatenate(arrays, axis, stream=stream)]
                made.append(arrays[0])
            return arrays.pop()

        for group, images, rows in outputs:
            whole = self._shapes[group]
            shape = [images, *whole[1:]]
            shape[axis] = rows
            made.append(mx.as_strided(flat, shape, offset=start, stream=stream))
            start += math.prod(shape)
            self._rows.append(made[-1])
            if sum(view.shape[axis] for view in self._rows) < whole[axis]:
                continue
            self._images.append(joined(self._rows, axis))
            if sum(map(len, self._images)) == whole[0]:
                array = joined(self._images, 0)
                if len(self._job.shapes[group]) < len(whole):
                    array = mx.squeeze(array, 0, stream=stream)
                    made.append(array)
                self.arrays.append(array)
        return made

"""From the flat outputs of a GPU's launches to the arrays that users get."""

import math

import mlx.core as mx

from .._devices import Stream
from .._types import Shape


class Assembly:
    """Cuts the parts' flat outputs into each group's array."""

    def __init__(
        self, shapes: list[Shape], dtype: mx.Dtype, planar: bool, stream: Stream
    ) -> None:
        self._shapes = shapes
        self._dtype = dtype
        self._axis = 2 if planar else 1
        self._stream = stream
        self._whole: list[list[mx.array]] = [[] for _ in shapes]
        self._rows: list[mx.array] = []  # of an image that is not complete yet

    def add(self, words: mx.array, runs: list[list[int]]) -> list[mx.array]:
        """Returns the views that it made, none of which is a copy."""
        stream, axis = self._stream, self._axis
        flat, start, views = mx.view(words, self._dtype, stream=stream), 0, []
        for group, images, rows in runs:
            shape = [images, *self._shapes[group][1:]]
            height, shape[axis] = shape[axis], rows
            views.append(mx.as_strided(flat, shape, offset=start, stream=stream))
            start += math.prod(shape)
            self._rows.append(views[-1])
            if sum(view.shape[axis] for view in self._rows) == height:
                self._whole[group].append(self._joined(self._rows, axis))
                self._rows = []
        return views

    def join(self) -> list[mx.array]:
        arrays = [self._joined(views, 0) for views in self._whole]
        mx.async_eval(arrays)
        return arrays

    def _joined(self, arrays: list[mx.array], axis: int) -> mx.array:
        if len(arrays) == 1:
            return arrays[0]
        return mx.concatenate(arrays, axis, stream=self._stream)

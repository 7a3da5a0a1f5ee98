"""The tight scripts that a user could write with OpenCV, for MobileNetV2 and YOLOX-Nano.

Each takes the engine's own call and a BGR frame. They crop before they resize, reuse their buffers,
read no pixel that bilinear interpolation does not need, and threshold before they decode boxes.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

Call = Callable[[np.ndarray], Sequence[np.ndarray]]


class Classifier:
    SIDE, CROP = 224, 0.875
    MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

    def __init__(self, call: Call) -> None:
        self._call, self._input = call, np.empty((1, 3, self.SIDE, self.SIDE), "f4")
        self._scales = list(zip(1 / 255 / self.STD, -self.MEAN / self.STD, strict=True))

    def __call__(self, frame: np.ndarray) -> list[int]:
        height, width = frame.shape[:2]
        side = int(min(height, width) * self.CROP)
        top, left = (height - side) // 2, (width - side) // 2
        small = cv2.resize(frame[top : top + side, left : left + side], (self.SIDE, self.SIDE))
        planes = zip(cv2.split(small)[::-1], self._scales, self._input[0], strict=True)
        for plane, (gain, offset), target in planes:
            cv2.addWeighted(plane, gain, plane, 0, offset, target, cv2.CV_32F)
        scores = self._call(self._input)[0][0]
        best = np.argpartition(scores, -3)[-3:]
        return best[np.argsort(-scores[best])].tolist()


class Detector:
    SIDE, THRESHOLD, NMS_IOU = 416, 0.25, 0.65

    def __init__(self, call: Call) -> None:
        self._call, self._input = call, np.empty((1, 3, self.SIDE, self.SIDE), "f4")
        self._filled = (0, 0)
        strides = (8, 16, 32)
        sides = [range(self.SIDE // stride) for stride in strides]
        cells = [(x, y, s) for s, own in zip(strides, sides, strict=True) for y in own for x in own]
        self._cells = np.array(cells, "f4")

    def __call__(self, frame: np.ndarray) -> list[tuple[int, float, list[float]]]:
        scale = self.SIDE / max(frame.shape[:2])
        height, width = (int(side * scale) for side in frame.shape[:2])
        if (height, width) != self._filled:
            self._input[:], self._filled = 114, (height, width)
        planes = cv2.split(cv2.resize(frame, (width, height)))
        for plane, target in zip(planes, self._input[0], strict=True):
            target[:height, :width] = plane
        table = self._call(self._input)[0][0]
        kept = np.flatnonzero(table[:, 4] > self.THRESHOLD)
        rows, cells = table[kept], self._cells[kept]
        classes, scores = rows[:, 5:].argmax(1), rows[:, 5:].max(1) * rows[:, 4]
        sides = np.exp(rows[:, 2:4]) * cells[:, 2:]
        corners = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sides / 2
        boxes = np.concatenate([corners, sides], 1) / scale
        best = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, self.THRESHOLD, self.NMS_IOU)
        return [(int(classes[n]), float(scores[n]), boxes[n].tolist()) for n in best]

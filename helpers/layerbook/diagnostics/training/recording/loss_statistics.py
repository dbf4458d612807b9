"""Statistics of the calls of a built-in torch loss: values, targets, and recall by class."""

import math
from collections import Counter, defaultdict
from functools import partial
from typing import Any

from torch import Tensor

from layerbook.diagnostics.training.recording import metrics
from layerbook.diagnostics.training.recording.call_interceptor import find_user_line
from layerbook.diagnostics.training.recording.metrics import Sampler, TensorReader
from layerbook.diagnostics.training.recording.torch_patches import LossKernel

_REDUCTION_NONE, _REDUCTION_SUM = 0, 2
_MAX_SKEWED_CALL_COUNT = 200  # up to this call, every batch is sampled while the labels are skewed


class LossStats:
    def __init__(self, kernel: LossKernel, args: tuple[Any, ...]) -> None:
        self.kernel, self.line = kernel, find_user_line()
        self.history, self.target_stats = metrics.LossHistory(), metrics.RunningStats()
        self.is_classification = kernel.reduction_index > 2
        has_weights = any(x is not None for x in args[2 : kernel.reduction_index])
        self.is_unreduced = args[kernel.reduction_index] == _REDUCTION_NONE  # may be masked later
        self.has_soft_labels = kernel.kind == "classes" and args[1].is_floating_point()
        self.is_weighted = self.is_unreduced or self.has_soft_labels or has_weights
        # A one-hot or image target is mostly 0, which is not a class imbalance.
        self.is_single_label = kernel.kind == "classes" or args[1].shape[1:].numel() == 1
        self.label_counts = Counter[int]()
        self.batch_count = self.single_class_batch_count = 0  # sampled, with at least 8 labels
        # Labels and correct predictions by class, with a decay that favors recent batches.
        self.recent_counts = defaultdict[int, float](float)
        self.recent_correct_counts = defaultdict[int, float](float)
        self.majority_fraction = 0.0  # the fraction of labels in the most frequent class
        self._sampler, self._call_count, self._sample_count = Sampler(), 0, 0

    def add(self, reader: TensorReader, step: int, args: tuple[Any, ...], loss: Tensor) -> None:
        """Record, through `reader`, that the kernel returned `loss` for `args` at `step`."""
        output, target = args[:2]
        target_count = target.numel()
        if self.has_soft_labels:
            target_count //= output.shape[output.ndim > 1]
        if not target_count:
            return
        if args[self.kernel.reduction_index] in (_REDUCTION_NONE, _REDUCTION_SUM):
            loss = loss.detach().sum() / target_count
        reader.read(partial(self.history.add, step, weight=target_count), loss)
        self._call_count += 1
        is_sorted = 2 * self.single_class_batch_count > self.batch_count
        is_skewed = (self.majority_fraction >= 0.8 or is_sorted) and self.is_single_label
        is_forced = is_skewed and self._call_count < _MAX_SKEWED_CALL_COUNT
        if (self._sampler.should_sample() or is_forced) and not self.has_soft_labels:
            self._sample_targets(reader, args)

    def _sample_targets(self, reader: TensorReader, args: tuple[Any, ...]) -> None:
        output, target, ignore_index = args[0].detach(), args[1].detach(), None
        if self.kernel.kind == "classes":
            labels, predictions = target.long(), output.argmax(int(output.ndim > 1))
            ignore_index = args[4]
        else:
            self.target_stats.update(reader, target)
            if not self.is_classification:
                return
            labels, predictions = target > 0.5, output > (0 if self.kernel.kind == "logit" else 0.5)
        keys_and_counts = (2 * labels + (predictions == labels)).unique(return_counts=True)
        reader.read(partial(self._count_labels, ignore_index), *keys_and_counts)

    def _count_labels(self, ignore_index: int | None, keys: list[int], counts: list[int]) -> None:
        """Each of `keys` is `2 * label + is_correct`."""
        self._sample_count += 1
        decay, batch_counts = self._sample_count / (self._sample_count + 4), Counter[int]()
        for label in self.recent_counts:
            self.recent_counts[label] *= decay
            self.recent_correct_counts[label] *= decay
        for key, count in zip(keys, counts, strict=True):
            label, is_correct = divmod(key, 2)
            if label != ignore_index:
                batch_counts[label] += count
                self.recent_counts[label] += count
                self.recent_correct_counts[label] += count * is_correct
        self.label_counts.update(batch_counts)
        majority_count = max(self.label_counts.values(), default=0)
        self.majority_fraction = majority_count / (self.label_counts.total() or 1)
        if batch_counts.total() >= 8:
            self.batch_count += 1
            self.single_class_batch_count += len(batch_counts) == 1

    @property
    def baseline_loss(self) -> float | None:
        """The approximate loss of the best constant prediction, or None for a weighted loss."""
        std, kind = self.target_stats.std, self.kernel.kind
        if self.is_weighted:
            return None
        if not self.is_classification:
            mse, mae = std * std, 0.8 * std
            return {"mse": mse, "l1": mae, "huber": min(mse / 2, mae)}[kind]
        priors = [count / self.label_counts.total() for count in self.label_counts.values()]
        if kind != "classes":
            priors = [self.target_stats.mean, 1 - self.target_stats.mean]
        return -sum(prior * math.log(prior) for prior in priors if prior > 0)

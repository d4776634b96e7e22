"""The training and validation steps of both stages, as Lightning runs them."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from runtime.errors import InputError

from ..engine.tensor_files import WEIGHTS_FILE
from ..ops.box_coding import apply_deltas
from ..ops.losses import LOSSES, box_iou
from ..recipes.loader import recipe_to_dict
from ..recipes.ubbr_schema import RefinerRecipe
from .checkpoint import Checkpoint, save_checkpoint
from .closeup_loss import closeup_losses
from .data.batches import Batch, TrainingBatches, ValidationBatches
from .data.corpus import Corpus
from .fp16_rounding import rounded_for_fp16
from .model.network import UBBR
from .moved_boxes import perturbed
from .noisy_labels import corrected_labels, with_large_errors
from .progress import Progress
from .proposer_loss import proposer_losses
from .window_loss import window_loss

_METRICS = ("loss", "iou_before", "iou")
_CLOSEUP_METRICS = ("kind_loss", "side_loss", "closeup_iou")
_PROPOSER_METRICS = ("seed_loss", "score_loss")


class UbbrTask(lightning.LightningModule):
    """An epoch is `epoch_steps` batches. After each, the weights are saved if their validation loss is the best yet.

    The starting weights compete too, so fine-tuning never leaves a model that validates worse than it began.
    """

    def __init__(self, model: UBBR, recipe: RefinerRecipe, corpus: Corpus, out: Path, workers: int) -> None:
        super().__init__()
        self.model, self.recipe, self.corpus, self.out, self.workers = model, recipe, corpus, out, workers
        self.loss = LOSSES[recipe.train.loss]
        self.progress = Progress()
        self.has_noisy_labels = recipe.data.noisy_labels and recipe.trains_closeup
        self.safe_recipe = with_large_errors(recipe) if self.has_noisy_labels else recipe
        """The recipe for labels that have not been corrected."""

    def train_dataloader(self) -> DataLoader[Batch]:
        world, first = self.trainer.world_size, self.global_step
        numbers = range(first * world + self.global_rank, (first + self.recipe.train.epoch_steps) * world, world)
        on_gpu = self.device.type == "cuda"
        recipe = self.recipe if self.corpus.corrected else self.safe_recipe
        batches = TrainingBatches(self.corpus, recipe, self.model.resizing)
        return DataLoader(batches, batch_size=None, sampler=numbers, num_workers=self.workers, pin_memory=on_gpu)

    def val_dataloader(self) -> DataLoader[Batch]:
        batches = ValidationBatches(self.corpus, self.safe_recipe, self.model.resizing)
        # With fewer images than processes, some are validated twice: Lightning needs a batch in every process.
        numbers = range(self.global_rank % len(batches), len(batches), self.trainer.world_size)
        return DataLoader(batches, batch_size=None, sampler=numbers, num_workers=self.workers)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        train = self.recipe.train
        in_backbone = {each for backbone in self.model.backbones() for each in backbone.parameters()}
        trained = [each for each in self.model.parameters() if each.requires_grad]
        groups = [
            {"params": [each for each in trained if each not in in_backbone]},
            {"params": [each for each in trained if each in in_backbone]},
        ]
        if train.optimizer == "sgd":
            return torch.optim.SGD(groups, train.lr, momentum=0.9, weight_decay=train.weight_decay)
        return torch.optim.AdamW(groups, train.lr, weight_decay=train.weight_decay, foreach=True)

    def on_train_start(self) -> None:
        self.clock_zero = time.monotonic() - self.progress.seconds

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        train = self.recipe.train
        factor = self.progress.lr_factor(self.global_step, train)
        for group, lr in zip(self.trainer.optimizers[0].param_groups, (train.lr, train.trunk_lr), strict=True):
            group["lr"] = lr * factor
        self.log("lr", train.lr * factor)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self._loss_and_metrics(batch)["loss"]
        if not loss.isfinite():
            raise InputError(
                f"the loss became {loss.item()} at step {self.global_step}; lower train.lr, in a new --out"
            )
        self.log("loss", loss, prog_bar=True, batch_size=1)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        # Every process follows rank 0's clock. Otherwise their learning rates, and then their weights, would differ.
        self.progress.seconds = self.trainer.strategy.broadcast(time.monotonic() - self.clock_zero)
        self._stop_if_finished()
        self.log("done", self.progress.fraction(self.global_step, self.recipe.train), prog_bar=True)

    def on_validation_epoch_start(self) -> None:
        self.totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if not len(batch.boxes) or (self.recipe.trains_closeup and batch.looks is None):
            return
        if self.recipe.trains_window and batch.windows is None:
            return
        self.totals["boxes"] += len(batch.boxes)
        for name, value in self._loss_and_metrics(batch).items():
            self.totals[name] += value * len(batch.boxes)

    def on_validation_epoch_end(self) -> None:
        names = ["boxes", *_METRICS]
        if self.recipe.trains_closeup:
            names += _CLOSEUP_METRICS
        if self.recipe.trains_proposer:
            names += _PROPOSER_METRICS
        if self.recipe.trains_window:
            names.append("window_iou")
        totals = self.trainer.strategy.reduce(torch.stack([self.totals[name] for name in names]), reduce_op="sum")
        metrics = {f"val_{name}": (total / totals[0]).item() for name, total in zip(names[1:], totals[1:], strict=True)}
        loss, before, after = (metrics[f"val_{name}"] for name in _METRICS)
        after = metrics.get("val_window_iou", after)  # It is the first stage that refining uses.
        # The loss would punish a model for being sure of a side that a noisy label has wrong. IoU does not.
        error = 1 - (after + metrics["val_closeup_iou"]) / 2 if self.has_noisy_labels else loss
        best = self.progress.record(error, self.recipe.train)
        self._stop_if_finished()
        if self.has_noisy_labels and not (self.corpus.corrected or self.trainer.should_stop):
            self._correct_labels()
        if not self.trainer.is_global_zero:
            return
        for log in self.loggers:  # Not self.log, which drops the validation before the first step.
            log.log_metrics(metrics, self.global_step)
        done = min(1.0, self.progress.fraction(self.global_step, self.recipe.train))
        self.print(
            f"Step {self.global_step}, {done:.0%} done: validation loss {loss:.4f}, IoU {before:.3f} -> {after:.3f}"
            + (f", close-up {metrics['val_closeup_iou']:.3f}" if self.recipe.trains_closeup else "")
            + (" (best, saved)" if best else "")
        )
        if best:
            checkpoint = Checkpoint(rounded_for_fp16(self.model), self.recipe, self._history() | metrics)
            save_checkpoint(checkpoint, self.out / WEIGHTS_FILE)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["progress"] = asdict(self.progress)
        checkpoint["recipe"] = recipe_to_dict(self.recipe)
        checkpoint["data"] = self.corpus.fingerprint
        if self.corpus.corrected:
            checkpoint["corrected"] = torch.from_numpy(
                np.vstack([self.corpus.corrected[each] for each in self.corpus.train])
            )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.progress = Progress(**checkpoint["progress"])
        if "corrected" in checkpoint:
            parts = checkpoint["corrected"].split([len(sample.boxes) for sample in self.corpus.train])
            self.corpus.corrected.update(zip(self.corpus.train, (part.numpy() for part in parts), strict=True))

    def _correct_labels(self) -> None:
        corrected = corrected_labels(self.model, self.recipe, self.corpus, may_wait=not self.global_step)
        if not corrected:
            self.print("The model cannot judge these labels yet, so its first epoch takes none of them as exact.")
            return
        self.corpus.corrected.update(corrected)
        moved = np.concatenate([(boxes != sample.boxes).any(axis=1) for sample, boxes in corrected.items()])
        self.print(f"For training, {moved.sum():,} of {len(moved):,} labels were corrected. No file is changed.")

    def _loss_and_metrics(self, batch: Batch) -> dict[str, Tensor]:
        model, recipe = self.model, self.recipe
        features = model.encoder(batch.pixels)
        deltas, logits = model.head.predict(features, batch.boxes, batch.image_index)
        loss, moved = self.loss(deltas, batch.boxes, batch.targets), apply_deltas(deltas.detach(), batch.boxes)
        before, after = (box_iou(each, batch.targets).mean() for each in (batch.boxes, moved))
        metrics = {"iou_before": before, "iou": after}
        if recipe.boxes.passes > 1:
            loss = (loss + self._loss_of_later_passes(features, batch, moved)) / recipe.boxes.passes
        if model.closeup is not None and recipe.trains_closeup:
            extra_loss, *parts = closeup_losses(model.closeup, batch, moved, recipe.closeup)
            loss, metrics = loss + extra_loss, metrics | dict(zip(_CLOSEUP_METRICS, parts, strict=True))
        if model.window is not None and batch.windows is not None:
            extra_loss, metrics["window_iou"] = window_loss(model.window, batch.windows)
            loss = loss + extra_loss
        if model.seeder is not None and logits is not None and recipe.trains_proposer:
            seeds = recipe.proposer.seeds
            extra_loss, *parts = proposer_losses(model.seeder, model.head, features, batch, moved, logits, seeds)
            loss, metrics = loss + extra_loss, metrics | dict(zip(_PROPOSER_METRICS, parts, strict=True))
        return {"loss": loss, **metrics}

    def _loss_of_later_passes(self, features: Tensor, batch: Batch, moved: Tensor) -> Tensor:
        """A model that never meets its own outputs in training goes on moving them, away from their objects."""
        generator, losses = torch.Generator(moved.device).manual_seed(batch.number), []
        for _ in range(self.recipe.boxes.passes - 1):
            boxes = perturbed(moved, batch.boxes, batch.bounds, generator)
            # A box that has left its target gives the IoU loss no gradient, so it starts again.
            boxes = torch.where(box_iou(boxes, batch.targets)[:, None] > 0.1, boxes, batch.boxes)
            deltas, _ = self.model.head.predict(features, boxes, batch.image_index)
            losses.append(self.loss(deltas, boxes, batch.targets))
            moved = apply_deltas(deltas.detach(), boxes)
        return torch.stack(losses).sum()

    def _stop_if_finished(self) -> None:
        if self.progress.finished(self.global_step, self.recipe.train):
            self.trainer.should_stop = True

    def _history(self) -> dict[str, Any]:
        return {
            "images": len(self.corpus.train),
            "boxes": sum(len(sample.boxes) for sample in self.corpus.train),
            "steps": self.global_step,
            "processes": self.trainer.world_size,
            "minutes": round(self.progress.seconds / 60, 1),
        }

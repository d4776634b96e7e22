"""Starting or resuming a refiner's training run."""

from __future__ import annotations

import contextlib
import logging
import shlex
import sys
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from torch import nn

from runtime.datasets import Sample
from runtime.errors import InputError
from runtime.system.cpus import usable_cpus
from runtime.system.replacing import folder_path

from ..data.source import Source
from ..engine.hardware import Hardware
from ..engine.precision import keep_strided_depthwise_in_fp32
from ..engine.resume import STATE_FILE, SafetensorsIO, SaveState
from ..engine.same_run import DATA_KEY, check_own_weights, check_same_run, run_settings
from ..engine.tensor_files import REFINER_WEIGHTS, WEIGHTS_FILE
from ..recipes.loader import AnyRecipe, recipe_from_dict
from ..recipes.ubbr_schema import RefinerRecipe
from .checkpoint import load_checkpoint, load_weights
from .data.corpus import load_corpus, with_proposals_and_outlines
from .migration import is_early
from .model.closeup import CloseUpNet
from .model.network import UBBR
from .model.window import WindowNet
from .progress import Progress
from .task import UbbrTask
from .warm_start import transferred

logger = logging.getLogger("tightbox.training")
_RUN_SECTIONS = ("model", "closeup", "window", "proposer", "boxes", "data", "train")


class Trained(NamedTuple):
    weights: Path
    """The best of the run."""
    held_out: list[Sample]


def fit(
    recipe: RefinerRecipe,
    train: Sequence[Source],
    out: Path,
    val: Sequence[Source] = (),
    hardware: Hardware | None = None,
) -> Trained | None:
    """Train in the folder `out`, resuming if it holds this run.

    Returns None in the processes of a distributed run that do not write the weights.
    """
    hardware, out = hardware or Hardware(), folder_path(out, "--out")
    corpus = load_corpus(train, val, recipe.data)
    trainer = _trainer(recipe, out, hardware)
    state = SafetensorsIO().load_checkpoint(out / STATE_FILE) if (out / STATE_FILE).exists() else None
    resuming = state is not None and state["global_step"] > 0
    if state is not None and resuming:
        if is_early(state["state_dict"]):
            raise InputError(
                f"{str(out)!r} was started by an earlier tightbox, whose close-up stage differs; go on from its "
                f"weights with --set {shlex.quote(f'train.init={out}')} and a new --out"
            )
        saved = _settings(recipe_from_dict(state["recipe"]), state["data"])
        check_same_run(out, saved, _settings(recipe, corpus.fingerprint))
        if Progress(**state["progress"]).finished(state["global_step"], recipe.train):
            logger.info("This run has finished. To go on, raise --steps or --minutes.")
            return Trained(out / WEIGHTS_FILE, corpus.val)
        logger.info("Resuming from step %d.", state["global_step"])
    elif state is None and (out / WEIGHTS_FILE).exists():
        raise InputError(f"{str(out)!r} holds weights but no {STATE_FILE} to resume from; choose another --out")
    if state is not None:
        check_own_weights(out, REFINER_WEIGHTS, recipe_from_dict(state["recipe"]), _RUN_SECTIONS)

    lightning.seed_everything(recipe.train.seed, verbose=False)
    model = _initial_model(recipe, resuming)
    cpus = max(1, usable_cpus() // trainer.num_devices)
    torch.set_num_threads(min(cpus, torch.get_num_threads()))
    cv2.setNumThreads(0)  # Drawn scenes are too small to gain from threads, and loader processes are forked.
    on_cpu = trainer.strategy.root_device.type == "cpu"
    if on_cpu and trainer.precision != "32-true":
        keep_strided_depthwise_in_fp32(model)
    workers = hardware.workers
    if workers is None:
        workers = 0 if on_cpu else min(16, cpus - 1)
    if trainer.is_global_zero:
        logger.info("Training on %d images, validating on %d.", len(corpus.train), len(corpus.val))
    corpus = with_proposals_and_outlines(corpus, recipe)
    task = UbbrTask(model, recipe, corpus, out, workers)
    with contextlib.redirect_stdout(sys.stderr):  # Lightning draws its progress bar on stdout.
        trainer.fit(task, ckpt_path=out / STATE_FILE if resuming else None)
    return Trained(out / WEIGHTS_FILE, corpus.val) if trainer.is_global_zero else None


def _settings(recipe: AnyRecipe, data_fingerprint: str) -> dict[str, Any]:
    """What must stay the same for a run to be resumed."""
    return {**run_settings(recipe, _RUN_SECTIONS, with_budget=False), DATA_KEY: data_fingerprint}


def _trainer(recipe: RefinerRecipe, out: Path, hardware: Hardware) -> lightning.Trainer:
    cuda = hardware.uses_cuda()
    precision: Any = hardware.precision_on(cuda)
    interactive = sys.stderr.isatty()
    return lightning.Trainer(
        accelerator="cuda" if cuda else "cpu",
        devices=hardware.devices or "auto",
        num_nodes=hardware.nodes,
        precision=precision,
        max_epochs=-1,
        gradient_clip_val=recipe.train.clip_norm,
        logger=CSVLogger(out, name="logs", flush_logs_every_n_steps=50),
        log_every_n_steps=min(10, recipe.train.epoch_steps, recipe.train.steps),
        callbacks=[SaveState(out / STATE_FILE, recipe.train.steps), *([TQDMProgressBar()] if interactive else [])],
        plugins=[SafetensorsIO()],
        enable_progress_bar=interactive,
        enable_model_summary=False,
        num_sanity_val_steps=-1,
        use_distributed_sampler=False,
        reload_dataloaders_every_n_epochs=1,
    )


def _initial_model(recipe: RefinerRecipe, resuming: bool) -> UBBR:
    """The model to train, with the weights of `train.init` and the recipe's parts frozen."""
    init = "random" if resuming else recipe.train.init
    initial = None if init in ("imagenet", "random") else load_checkpoint(init).model
    if recipe.closeup.enabled and recipe.train.freeze_closeup and not resuming and not (initial and initial.closeup):
        raise InputError(
            "train.freeze_closeup needs a trained close-up stage; name weights that have one in train.init"
        )
    if initial is None:
        model = UBBR(recipe.model, recipe.closeup, recipe.proposer, recipe.window, pretrained=init == "imagenet")
    else:
        model = UBBR(recipe.model, proposer=recipe.proposer)
        for name in ("encoder", "head.regressor", "head.scorer", "seeder"):
            new, old = map(attrgetter(name), (model, initial))
            if new is not None and old is not None:
                load_weights(new, old.state_dict(), repr(init))
        # Parts are added in the order that `UBBR` has, since a resumed optimiser finds its state by position.
        if recipe.closeup.enabled:
            model.closeup = _initial_closeup(recipe, initial)
        if recipe.closeup.enabled and recipe.window.enabled:  # A new one starts as a copy of the first stage.
            model.window = WindowNet(recipe.model, recipe.window)
            for name in ("encoder", "head.regressor"):
                new, old = map(attrgetter(name), (model.window, initial.window or initial))
                load_weights(new, old.state_dict(), repr(init))
    for backbone in model.backbones():
        backbone.freeze(recipe.train.freeze_stride, recipe.train.freeze_depthwise, recipe.train.freeze_norm)
        if recipe.train.trunk_lr == 0:
            backbone.requires_grad_(False)
    model.train()
    if recipe.train.freeze_norm and recipe.train.init not in ("imagenet", "random"):
        # A few images a step are too few to estimate the statistics that the first stage already has.
        first_stage = nn.ModuleList(each for each in model.children() if each is not model.closeup)
        for module in first_stage.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
    if recipe.train.freeze_first_stage:
        model.encoder.requires_grad_(False).eval()
        model.head.regressor.requires_grad_(False).eval()
    if model.seeder is not None and model.head.scorer is not None and recipe.train.freeze_proposer:
        nn.ModuleList([model.seeder, model.head.scorer]).requires_grad_(False).eval()
    if model.closeup is not None and recipe.train.freeze_closeup:
        model.closeup.requires_grad_(False).eval()
    if model.window is not None and not recipe.trains_window:
        model.window.requires_grad_(False).eval()
    return model


def _initial_closeup(recipe: RefinerRecipe, initial: UBBR) -> CloseUpNet:
    """The close-up stage of the `initial` model, or a new one if it has none.

    A new one's backbone starts from the first stage's if they are the same timm model, and otherwise from ImageNet.
    """
    same_backbone = (recipe.closeup.trunk, recipe.closeup.trunk_args) == (recipe.model.trunk, recipe.model.trunk_args)
    closeup = CloseUpNet(recipe.closeup, pretrained=initial.closeup is None and not same_backbone)
    if initial.closeup is not None:
        load_weights(closeup, transferred(initial.closeup, closeup), repr(recipe.train.init))
    elif same_backbone:
        # Not strict, because the two may skip different blocks.
        closeup.trunk.load_state_dict(initial.encoder.trunk.state_dict(), strict=False)
    return closeup

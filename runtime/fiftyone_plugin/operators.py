"""The operator "Tighten boxes", which FiftyOne's App shows as a form."""

from __future__ import annotations

from functools import cache
from typing import Any

from fiftyone.operators import Operator, OperatorConfig, types

from ..errors import InputError
from ..refiner import Refiner
from .fields import check_fields, default_out_field, detection_fields
from .refining import refine_detections
from .selection import dataset_of

_PRIORS = {
    "unknown": "In no known way",
    "loose": "Too large",
    "close": "Nearly right",
    "rough": "Shifted, and of the wrong size",
}


class RefineDetections(Operator):  # type: ignore[misc]
    @property
    def config(self) -> Any:
        return OperatorConfig(
            name="refine_detections",
            label="Tighten boxes",
            description="Move rough boxes onto the edges of their objects, with tightbox",
            icon="fit_screen",
            dynamic=True,
            allow_delegated_execution=True,
        )

    def resolve_placement(self, ctx: Any) -> Any:
        # Without `prompt`, a click would run the operator at once, and show no form.
        button = types.Button(label="Tighten boxes", icon="fit_screen", prompt=True)
        return types.Placement(types.Places.SAMPLES_GRID_ACTIONS, button)

    def resolve_input(self, ctx: Any) -> Any:
        inputs = types.Object()
        try:
            _add_choices(inputs, ctx)
        except InputError as error:
            inputs.view("problem", types.Error(label=str(error)), invalid=True)
        return types.Property(inputs, view=types.View(label="Tighten boxes"))

    def execute(self, ctx: Any) -> dict[str, Any]:
        params, targets, field = ctx.params, _targets(ctx), _field(ctx)
        target, prior = params.get("target") or next(iter(targets)), params.get("prior")
        if target not in targets:
            raise InputError(f"target must be one of {', '.join(targets)} with this selection, not {target!r:.80}")
        result = refine_detections(
            _view(ctx, target),
            field,
            _out_field(ctx, field),
            prior=None if prior == "unknown" else prior,
            margin=params.get("margin") or 0,
            overwrite=bool(params.get("overwrite")),
            refiner=_refiner(),
            progress=ctx.set_progress if ctx.delegated else None,
        )
        if target == "labels" and (others := sum(each["field"] != field for each in ctx.selected_labels)):
            result.outcomes["left: in another field"] = others
        if not ctx.delegated:
            ctx.ops.reload_dataset()
        # The App caches a sample that was opened, and none of its reload operators clears that.
        summary = f"{result} Reload the page to see the new boxes here." if ctx.current_sample else str(result)
        return {"summary": summary, "field": result.field, "outcomes": result.outcomes, "skipped": result.skipped}

    def resolve_output(self, ctx: Any) -> Any:
        outputs = types.Object()
        outputs.str("summary", label="Result")
        return types.Property(outputs, view=types.View(label="Tighten boxes"))


def register(plugin: Any) -> None:
    """FiftyOne calls this when it loads the plugin."""
    plugin.register(RefineDetections)


@cache
def _refiner() -> Refiner:
    return Refiner(threads=1)


def _add_choices(inputs: Any, ctx: Any) -> None:
    """Every choice has a default, so none is required of a script that calls `execute_operator`."""
    dataset, targets, field = dataset_of(ctx.view), _targets(ctx), _field(ctx)
    _add_choice(inputs, "target", "Boxes to tighten", targets, next(iter(targets)))
    _add_choice(inputs, "field", "Field", {each: each for each in detection_fields(dataset)}, field)
    _add_choice(inputs, "prior", "How are the boxes off?", _PRIORS, "unknown")
    inputs.float("margin", label="Margin in pixels", default=0, min=0)
    if not ctx.params.get("in_place"):
        inputs.str("out_field", label="New field", view=types.FieldView(placeholder=default_out_field(field)))
    inputs.bool("in_place", label="Move the boxes in place", default=False, view=types.CheckboxView())
    inputs.bool("overwrite", label="Redo boxes that were tightened before", default=False, view=types.CheckboxView())
    check_fields(dataset, field, _out_field(ctx, field))


def _add_choice(inputs: Any, name: str, label: str, choices: dict[str, str], default: str) -> None:
    view = types.DropdownView(choices=[types.Choice(value, label=text) for value, text in choices.items()])
    inputs.enum(name, list(choices), label=label, default=default, view=view)


def _targets(ctx: Any) -> dict[str, str]:
    """What can be tightened now. The first is the narrowest, and the default."""
    targets = {
        "labels": ctx.selected_labels and f"The selected labels ({len(ctx.selected_labels):,})",
        "sample": ctx.current_sample and "The open sample",
        "samples": ctx.selected and f"The selected samples ({len(ctx.selected):,})",
        "view": "The current view",
    }
    return {name: text for name, text in targets.items() if text}


def _view(ctx: Any, target: str) -> Any:
    if target == "labels":
        ids = [each["label_id"] for each in ctx.selected_labels]
        return ctx.view.select_labels(ids=ids, fields=_field(ctx))
    if target == "view":
        return ctx.view
    return ctx.view.select(ctx.selected if target == "samples" else ctx.current_sample)


def _field(ctx: Any) -> str:
    """The one that was chosen, or else that of the selected labels, or else the dataset's first."""
    fields = detection_fields(dataset_of(ctx.view))
    if not fields:
        raise InputError("the dataset has no Detections field; load one that has boxes")
    selected = (each["field"] for each in ctx.selected_labels if each["field"] in fields)
    return ctx.params.get("field") or next(selected, fields[0])


def _out_field(ctx: Any, field: str) -> str:
    return field if ctx.params.get("in_place") else ctx.params.get("out_field") or default_out_field(field)

"""`refine_dataset`: read, calibrate, refine each image, and write the annotations and the report."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..datasets.alignment import Orientation, check_orientation
from ..datasets.dataset import Dataset
from ..datasets.formats import open_dataset
from ..datasets.paths import is_file, short_names
from ..errors import InputError
from ..inputs.checks import check_workers
from ..priors import Prior
from ..refiner import Refiner
from ..system.ordered_map import ordered_map
from .adapting import Adaptation, as_options, plan_adaptation
from .decisions import Decisions, decisions_path
from .journal import Journal
from .outcomes import FOR_REVIEW, OUTCOME_NAMES, Outcomes, Policy
from .output import Destination, PathLike, open_destination
from .plan import Plan
from .planning import make_plan
from .progress import progress_bar
from .publishing import publish_annotations
from .ray_workers import examine_on_ray, import_ray
from .report_csv import write_csv
from .report_html import render_html
from .saved_moves import SavedMoves, dataset_key
from .summary import Summary
from .worker import Finding, Task, examine, make_tasks, stamp_of

logger = logging.getLogger("tightbox")
_JOURNAL_VERSION = 2  # Raise it when the journal's layout changes, or the same input gives other findings.


def refine_dataset(
    annotations: PathLike,
    images: PathLike | None = None,
    out: PathLike | None = None,
    *,
    classes: Collection[str] = (),
    exclude_classes: Collection[str] = (),
    margin: float = 0,
    max_move: float | None = None,
    min_quality: float | None = None,
    prior: str | Prior | None = None,
    exif: Orientation | None = None,
    report: PathLike | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    refiner: Refiner | None = None,
    workers: int | None = None,
    ray: bool = False,
    progress: bool = False,
) -> Summary:
    """Write a dataset's annotations again with tight boxes, and a report. After a failure, the same call resumes.

    Args:
        annotations: A COCO .json; a VOC folder, split .txt or .xml; a YOLO data.yaml, obj.data, image list or labels
            folder; a CVAT, LabelMe or Label Studio file or folder; or an export's unzipped folder.
        images: The folder of images, if they are not in a usual place.
        out: A file for a file of annotations, and otherwise a folder.
        classes: Only these may move, if any are named, and none of `exclude_classes`.
        margin: Pixels of padding around each tight box.
        max_move: Hold back a box if a side would move by more than this fraction of the box.
        min_quality: Hold back a box if the tight one's `quality` is less.
        prior: As for `Refiner.refine`. None learns it from the set, and holds for review the moves that are in doubt.
        exif: Whether boxes were drawn on the "upright" images, after their EXIF rotation, or on the "stored" pixels.
            It applies where an image's stated size cannot tell. None finds it out.
        report: The HTML file, with the CSV beside it. None is beside `out`, or nowhere in a dry run.
        dry_run: Write no annotations.
        overwrite: Replace the files that `out` and `report` name, and whatever else an earlier run wrote there.
            The decisions of a review of `out` are kept, and are written in place of the model's outcomes.
        refiner: None is the shipped model, with one thread for each worker.
        workers: Images worked on at once. None fills the CPUs.
        ray: Work on Ray Data, with one copy of the refiner in each actor.
        progress: Draw bars on stderr, if it is a terminal.

    Raises:
        InputError: The annotations or an argument cannot be used, or no box could be examined. An image that cannot
            be used is skipped, and logged.
    """
    policy = Policy(margin, max_move, min_quality)
    check_workers(workers)
    if out is None and not dry_run:
        raise InputError("there is nowhere to write; give --out, or --dry-run")
    check_orientation(exif)
    if ray:
        import_ray()
    refiner = refiner or Refiner(threads=1)
    if min_quality is not None and refiner.bundle.closeup is None:
        raise InputError("min_quality needs a close-up stage, and this bundle has none; use the shipped model")
    given_prior = None if prior is None else refiner.find_prior(prior)
    dataset = open_dataset(annotations, images)
    job = _Job(dataset, make_tasks(dataset, classes, exclude_classes), refiner, workers, progress)
    fingerprint = job.fingerprint(given_prior, exif)
    with _earlier_review(dataset, None if out is None or dry_run else Path(os.path.realpath(out))):
        pass  # If it is in the way, that is said before the work begins.

    with (
        open_destination(dataset, None if dry_run else out, report, overwrite) as destination,
        closing(Journal(destination.journal)) as journal,
    ):
        journal.begin(fingerprint)
        plan = job.plan(journal, given_prior, exif)
        job.examine_all(journal, plan, ray)
        outcomes = Outcomes(dataset, journal, [task.rows for task in job.tasks], plan, policy)
        adaptation = Adaptation()
        if plan.is_unsure:
            options = as_options(
                images=None if images is None else Path(images),
                out=None if dry_run else out,
                class_=classes,
                exclude_class=exclude_classes,
                margin=margin or None,
                max_move=max_move,
                min_quality=min_quality,
                exif=exif,
                report=report,
                dry_run=dry_run or None,
                workers=workers,
                ray=ray or None,
            )
            adaptation = plan_adaptation(dataset, job.tasks, len(outcomes.skipped), Path(annotations), options)
        with _earlier_review(dataset, destination.out) as decisions:
            summary = _summarise(outcomes, destination, adaptation, decisions.count() if decisions else 0)
            if outcomes.examined():
                page = _draft_report(outcomes, summary, adaptation, destination, workers or refiner.workers)
                if destination.out is None:
                    destination.publish(page)
                else:
                    source = Path(annotations), None if images is None else Path(images)
                    moves = SavedMoves.of(dataset, *source, destination.out, plan.orientation, outcomes.results())
                    _publish(destination, page, moves, decisions)
    if not outcomes.examined():
        raise _nothing_examined(summary)
    return summary


@contextmanager
def _earlier_review(dataset: Dataset, out: Path | None) -> Iterator[Decisions | None]:
    """The decisions of a review of `out`, if there was one. Those about other annotations raise an error."""
    if out is None or not os.path.lexists(decisions_path(out)):
        yield None
        return
    with closing(Decisions(out, dataset_key(dataset), sum(len(each.boxes) for each in dataset.samples))) as decisions:
        yield decisions


def _draft_report(
    outcomes: Outcomes, summary: Summary, adaptation: Adaptation, destination: Destination, workers: int
) -> bytes:
    """Start the drafts with the report's CSV, and return its HTML."""
    names = short_names([sample.path for sample in outcomes.dataset.samples])
    page = render_html(outcomes, summary, adaptation.anonymous, names, workers) if destination.report else b""
    destination.start_drafts()
    if destination.report:
        write_csv(destination.table_draft, outcomes, names)
    return page


def _publish(destination: Destination, page: bytes, moves: SavedMoves, decisions: Decisions | None) -> None:
    def save_moves(digest: str) -> None:
        replace(moves, output_digest=digest).save()
        if decisions is not None:
            decisions.note("sample", None)  # It was a sample of the earlier run's moves.

    publish_annotations(destination, moves, decisions, page, save_moves)


@dataclass(frozen=True)
class _Job:
    dataset: Dataset
    tasks: list[Task]
    """One for each sample."""
    refiner: Refiner
    workers: int | None
    progress: bool

    def fingerprint(self, prior: Prior | None, exif: Orientation | None) -> str:
        """A hash of everything that the findings depend on, apart from the images themselves."""
        refiner = self.refiner
        model = (
            _JOURNAL_VERSION,
            refiner.bundle.digest,
            refiner.backend,
            refiner.precision,
            exif,
            prior and prior.to_json(),
        )
        digest = hashlib.sha256(ascii(model).encode() + b"".join(self.dataset.files.values()))
        for task in self.tasks:
            digest.update(ascii((os.path.abspath(task.sample.path), task.rows.tolist())).encode())
        return digest.hexdigest()

    def plan(self, journal: Journal, prior: Prior | None, exif: Orientation | None) -> Plan:
        """An earlier run's plan holds only while every image is as it was. Its findings hold while its plan does."""
        stamps = hashlib.sha256(ascii([self._stamp(task.number) for task in self.tasks]).encode()).hexdigest()
        text = journal.recall("plan")
        if text is None or journal.recall("stamps") != stamps:
            earlier = text
            text = make_plan(self.dataset, self.tasks, self.refiner, prior, exif, self.progress).to_json()
            if text != earlier:
                journal.forget()
                journal.note("plan", text)
            journal.note("stamps", stamps)
        plan = Plan.from_json(text)
        if exif is None and plan.orientation == "stored":
            logger.info("The boxes were drawn on the stored pixels, with no EXIF rotation, and are refined there.")
        if prior is None and plan.prior is not None and plan.prior.boxes:
            logger.info("%s", plan.prior)
        return plan

    def examine_all(self, journal: Journal, plan: Plan, ray: bool) -> None:
        """An image that was skipped is tried again, as it may have been restored."""
        done = {each.number for each in journal if not each.problem and each.stamp == self._stamp(each.number)}
        if done:
            logger.info("Resuming: %s of %s images are done.", f"{len(done):,}", f"{len(self.tasks):,}")
        todo = [task for task in self.tasks if task.number not in done]
        with (
            progress_bar(self.progress, "Refining", len(self.tasks), "image", len(done)) as bar,
            closing(self._examine(todo, plan, ray)) as findings,
        ):
            for finding in findings:
                if finding.problem:
                    bar.clear()
                    logger.warning("Skipped: %s", finding.problem)
                journal.add(finding)
                bar.update()
        journal.save()

    def _examine(self, todo: Sequence[Task], plan: Plan, ray: bool) -> Generator[Finding, None, None]:
        for_the_model = []
        for task in todo:
            if task.number in self.dataset.doubts:
                yield Finding(task.number, "", self.dataset.doubts[task.number])
            elif len(task.rows) or not is_file(task.sample.path):  # Trying a missing one gives the usual message.
                for_the_model.append(task)
            else:
                yield Finding(task.number, self._stamp(task.number))
        if ray and for_the_model:
            absolute = [
                task._replace(sample=replace(task.sample, path=task.sample.path.absolute())) for task in for_the_model
            ]
            yield from examine_on_ray(self.refiner, plan, absolute, self.workers)
        else:
            yield from ordered_map(
                partial(examine, self.refiner, plan), for_the_model, self.workers or self.refiner.workers
            )

    def _stamp(self, number: int) -> str:
        return stamp_of(self.dataset.samples[number].path)


def _summarise(outcomes: Outcomes, destination: Destination, adaptation: Adaptation, decided: int) -> Summary:
    dataset, counts = outcomes.dataset, outcomes.counts()
    notes = outcomes.plan.notes(any_held=counts[OUTCOME_NAMES[FOR_REVIEW]] > 0)
    if decided:
        notes.append(
            f"Your review's decisions on {decided:,} box{'es' * (decided > 1)} are kept. "
            "They are written in place of the outcomes that are counted here."
        )
    return Summary(
        format=dataset.format,
        images=len(dataset.samples),
        outcomes=counts,
        skipped=[(dataset.samples[number].path, reason) for number, reason in sorted(outcomes.skipped.items())],
        prior=outcomes.plan.prior,
        out=destination.out,
        report=destination.report,
        table=destination.table,
        notes=[*notes, adaptation.note] if adaptation.note else notes,
        commands=adaptation.commands,
    )


def _nothing_examined(summary: Summary) -> InputError:
    cure = "Only upright boxes of 2 pixels or more, with no polygon or keypoints, can be refined"
    if summary.skipped:
        cure = f"The first: {summary.skipped[0][1]}"
    return InputError(f"no box could be examined, so nothing was written. {summary.counts()} {cure}")

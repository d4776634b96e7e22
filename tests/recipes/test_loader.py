import dataclasses

import pytest

from runtime import InputError
from training.recipes.loader import load_recipe, recipe_from_dict, recipe_names, recipe_to_dict
from training.recipes.ubbr_schema import TrainRecipe
from training.ubbr.progress import Progress


@pytest.mark.parametrize("name", recipe_names())
def test_built_in_recipes_round_trip(name):
    recipe = load_recipe(name)
    assert recipe.name == name
    assert recipe_from_dict(recipe_to_dict(recipe)) == recipe


def test_a_file_builds_on_its_base_and_overrides_win(tmp_path):
    text = "base: ubbr-paper\r\nboxes:\r\n  t: 0.5\r\ndata:\r\ntrain:\r\n  lr: 1e-4\r\n  seed: 3\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-8-sig"))
    recipe = load_recipe(tmp_path / "mine.yaml", ["train.seed=4", "data.classes=[cat, 7]"])
    assert (recipe.name, recipe.boxes.t, recipe.train.lr, recipe.train.seed) == ("mine", 0.5, 1e-4, 4)
    assert (recipe.model, recipe.data.classes) == (load_recipe("ubbr-paper").model, ("cat", "7"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "must be a mapping"),
        ("train: [", "not valid YAML"),
        ("x: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("train: {lr: 1}\ndata:\ntrain: {seed: 2}", "'train' twice, on lines 1 and 3"),
        ("train:\n  lr: 1\n  lr: 2", "'lr' twice"),
        ("base: ubbr-slow", "no recipe 'ubbr-slow'.*ubbr-fast"),
        ("base: mine.yaml", "its own base"),
        ("train: {rate: 1}", "no setting 'train.rate'"),
        ("train: {loss: l2}", "train.loss.*'iou' or 'smooth_l1'"),
        ("boxes: {beta: 1}", "boxes.beta.*less than 1"),
        ("model: {short_side: 900, max_side: 500}", "max_side"),
    ],
)
def test_a_bad_recipe(tmp_path, text, words):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        load_recipe(tmp_path / "mine.yaml")


def test_class_names_stay_as_typed(tmp_path):
    names = ("no", "yes", "null", "010", "1.10", "2024-01-02")
    (tmp_path / "mine.yaml").write_text(f"data:\n  square: yes\n  classes: [{', '.join(names)}]")
    data = load_recipe(tmp_path / "mine.yaml", [f"data.exclude_classes=[{', '.join(names)}]"]).data
    assert (data.classes, data.exclude_classes, data.square) == (names, names, True)


def test_a_bad_override():
    with pytest.raises(InputError, match=r"section\.key=value"):
        load_recipe("ubbr-fast", ["lr=3"])


def test_the_docs_list_every_setting(root):
    page, recipe = (root / "docs/reference/training.md").read_text(), load_recipe("ubbr-fast")
    for section in ("model", "closeup", "boxes", "data", "train", "refine"):
        for field in dataclasses.fields(getattr(recipe, section)):
            assert f"`{section}.{field.name}`" in page


def test_the_docs_list_every_setting_of_a_detector(root):
    page, sections = (
        (root / "docs/reference/detector-training.md").read_text(),
        recipe_to_dict(load_recipe("ts2c-voc07")),
    )
    settings = [f"`{name}.{key}`" for name, section in sections.items() if isinstance(section, dict) for key in section]
    assert len(settings) > 40
    assert [each for each in settings if each not in page] == []


def test_the_plateau_schedule_divides_by_ten_and_stops_at_a_thousandth():
    recipe, progress, factors = TrainRecipe(schedule="plateau", patience=1), Progress(), []
    for loss in (3, 2, 2, 2.5, 1, 1, 1, 1, 1):
        assert not progress.finished(0, recipe)
        progress.record(loss, recipe)
        factors.append(progress.lr_factor(0, recipe))
    assert factors == pytest.approx([1, 1, 1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.001])
    assert progress.finished(0, recipe)


def test_the_cosine_schedule_follows_the_budget_that_runs_out_first():
    recipe = TrainRecipe(schedule="cosine", steps=1000, minutes=10, warmup_steps=9)
    assert Progress().lr_factor(0, recipe) == pytest.approx(0.1)
    assert Progress(seconds=60).lr_factor(500, recipe) == pytest.approx(0.5)
    assert Progress(seconds=300).lr_factor(100, recipe) == pytest.approx(0.5)
    assert Progress(seconds=600).finished(100, recipe)


def test_each_ablation_changes_one_setting_of_a_recipe_with_no_voc_class():
    def settings(name):
        sections = recipe_to_dict(load_recipe(name))
        return {f"{part}.{key}": value for part in sections if part != "name" for key, value in sections[part].items()}

    base, names = settings("ubbr-ablations"), [name for name in recipe_names() if name.startswith("ablation-")]
    changed = [[key for key, value in settings(name).items() if value != base[key]] for name in names]
    assert changed == [["data.classes"]] * 2 + [["boxes.alpha"], ["boxes.beta"], ["train.loss"], ["boxes.t"]]
    assert (len(set(base["data.exclude_classes"])), base["train.init"], base["data.teacher"]) == (20, "imagenet", False)
    few, more = (set(settings(name)["data.classes"]) for name in names[:2])
    assert (len(few), len(more), few < more, more & set(base["data.exclude_classes"])) == (20, 40, True, set())

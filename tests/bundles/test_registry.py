"""From what the user names to a bundle's folder."""

from pathlib import Path

import pytest

from runtime import BundleError, Refiner
from runtime.bundles.manifest import read_detector_bundle
from runtime.bundles.registry import SHIPPED_BUNDLE, SHIPPED_DETECTOR, bundle_folder
from runtime.cli.options import MODEL


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model", [None, "ubbr-fast"])
def test_the_shipped_bundle_is_the_default_and_has_a_name(model):
    assert bundle_folder(model) == SHIPPED_BUNDLE


@pytest.mark.parametrize("model", [None, "ts2c-voc07"])
def test_so_does_the_shipped_detector(model):
    assert read_detector_bundle(model).folder == SHIPPED_DETECTOR


def test_a_wrong_name_is_told_the_right_ones():
    with pytest.raises(BundleError, match="or the name ubbr-fast or ts2c-voc07"):
        Refiner("ubbr-fats")


def test_a_command_takes_a_name_but_not_a_path_that_looks_like_one():
    assert MODEL.convert("ts2c-voc07", None, None) == SHIPPED_DETECTOR
    assert MODEL.convert("./ts2c-voc07", None, None) == Path("ts2c-voc07")


def test_the_users_own_folder_wins_over_a_shipped_name():
    Path("ubbr-fast").mkdir()
    assert bundle_folder("ubbr-fast") == Path.cwd() / "ubbr-fast"


@pytest.mark.parametrize("model", ["./ubbr-fast", Path("ubbr-fast"), "other"])
def test_a_missing_path_never_means_the_shipped_bundle(model):
    assert bundle_folder(model) == Path.cwd() / model

"""Plugins are found wherever Python finds distributions."""

import importlib.metadata
import sys
import zipfile

import pytest

from ferrule._util.modules import _scan


def write_distribution(folder, name="far", version="1.0", kind="dist-info", target="os:path.join"):
    metadata = folder / f"{name}-{version}.{kind}"
    metadata.mkdir(parents=True)
    (metadata / ("METADATA" if kind == "dist-info" else "PKG-INFO")).write_text(f"Name: {name}\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text(f"[ferrule]\n# a comment\n{name} = {target}\n")
    return metadata


def found(name="far", group="ferrule"):
    return [entry for entry in _scan.__wrapped__()[group] if entry.distribution == name]


def test_the_scan_agrees_with_the_standard_library():
    ours = {(entry.name, entry.target) for entry in _scan.__wrapped__()["ferrule"]}
    assert ours == {(entry.name, entry.value) for entry in importlib.metadata.entry_points(group="ferrule")}


@pytest.mark.parametrize("kind", ["dist-info", "egg-info"])
def test_the_first_copy_on_the_path_counts(tmp_path, monkeypatch, kind):
    write_distribution(tmp_path / "first", version="2.0", kind=kind)
    write_distribution(tmp_path / "second", kind=kind)
    (tmp_path / "first/legacy.egg-info").write_text("Name: legacy")
    monkeypatch.chdir(tmp_path / "first")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "absent"), "", str(tmp_path / "second"), *sys.path])
    assert [entry.version for entry in found()] == ["2.0"]


def test_in_an_archive(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "app.pyz", "w") as archive:
        for file in write_distribution(tmp_path).iterdir():
            archive.write(file, file.relative_to(tmp_path))
    assert found() == []
    monkeypatch.syspath_prepend(tmp_path / "app.pyz")
    assert [entry.name for entry in found()] == ["far"]


def test_through_a_finder_of_a_frozen_program(tmp_path, monkeypatch):
    distribution = importlib.metadata.Distribution.at(write_distribution(tmp_path))

    class Finder:
        def find_spec(self, *_):
            return None

        def find_distributions(self, *_):
            return [distribution]

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    assert [entry.name for entry in found()] == ["far"]


@pytest.mark.parametrize("target", ["sys:path.append", "sys : path.append [extra]"])
def test_loading(tmp_path, monkeypatch, target):
    write_distribution(tmp_path, target=target)
    monkeypatch.syspath_prepend(tmp_path)
    assert found()[0].load() == sys.path.append


@pytest.mark.parametrize("group", ["ferrule", "ferrule.policy"])
def test_a_malformed_list_fails_to_load_and_hides_no_other(tmp_path, monkeypatch, group):
    write_distribution(tmp_path)
    (write_distribution(tmp_path, "torn") / "entry_points.txt").write_text(f"[{group}]\nno equals sign\n")
    (write_distribution(tmp_path, "foreign") / "entry_points.txt").write_bytes(b"[other]\ncaf\xe9\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert [entry.name for entry in found()] == ["far"]
    with pytest.raises(ValueError, match="malformed"):
        found("torn", group)[0].load()

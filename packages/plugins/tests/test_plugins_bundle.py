"""The example bundle, installed by pip from a folder of wheels into an empty environment, with no index."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from plugins_site import build_wheel

from ferrule.testing import code
from ferrule_conformance.chat_server import ChatServer

pytestmark = pytest.mark.needs("an install")

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/company-bundle"


def repack(installed, wheels):
    """The wheel of a library that is installed here, so that the test needs no index either."""
    tag = next(line[5:] for line in installed.read_text("WHEEL").splitlines() if line.startswith("Tag: "))
    name = canonicalize_name(installed.name).replace("-", "_")
    with zipfile.ZipFile(wheels / f"{name}-{installed.version}-{tag}.whl", "w") as wheel:
        for file in installed.files:
            if file.parts[0] != ".." and file.suffix != ".pyc":
                wheel.write(file.locate(), file)


def gather_wheels(project, wheels):
    def build(folder):
        build_wheel(folder, wheels)
        return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]

    wanted, done = [(text, "") for text in build(project)], set()
    while wanted:
        text, extra = wanted.pop()
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras} - {extra for each, extra in done if each == name}:
            done.add((name, extra))
            if name.startswith("ferrule-"):
                wanted += [(text, extra) for text in build(ROOT / "packages" / name.removeprefix("ferrule-"))]
            else:
                repack(distribution(name), wheels)
                wanted += [(text, extra) for text in distribution(name).requires or ()]


class Company:
    def __init__(self, folder, gateway):
        self.folder, self.gateway, self.log = folder, gateway, folder / "env/var/log/acme-agents.jsonl"
        project = shutil.copytree(EXAMPLE, folder / "bundle")
        source = project / "src/acme_agents/gateway.py"
        source.write_text(source.read_text().replace("https://llm.acme.example/v1", gateway.url))
        gather_wheels(project, folder / "wheels")
        venv.create(folder / "env", symlinks=True)
        pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--python", "env/bin/python"]
        done = self.start(*pip, "install", "--no-compile", "--no-index", "--find-links", "wheels", "acme-agents")
        assert done.returncode == 0, done.stderr

    def start(self, *command, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        env = inherited | {"ACME_API_KEY": "acme-key", "XDG_DATA_HOME": str(self.folder)} | variables
        return subprocess.run(command, cwd=self.folder, env=env, input="", capture_output=True, text=True)

    def ferrule(self, *arguments, **variables):
        return self.start(self.folder / "env/bin/ferrule", *arguments, **variables)

    def support(self, *arguments, **variables):
        return self.ferrule("run", "Help.", "--config", "bundle/support.yaml", *arguments, **variables)

    def audited(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


def test_the_bundle_at_work(tmp_path):
    """One test, since each worker of a parallel run would otherwise install it again."""
    with ChatServer() as gateway:
        company = Company(tmp_path, gateway)
        check_listing(company)
        check_audit_and_approval(company)
        check_nothing_loosens_it(company)
        check_nothing_runs_unlogged(company)


def check_listing(company):
    listing = company.ferrule("plugins").stdout
    assert listing.startswith("acme-agents 1.0.0\n  models: acme\n  tools: orders\n  hooks, as the plugin 'approval'")
    assert "Site policy (acme-agents)" in listing
    pins = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["dependencies"]
    wheels = [wheel.name.split("-") for wheel in company.folder.glob("wheels/ferrule*")]
    assert sorted(f"{name.replace('_', '-')}=={version}" for name, version, *_ in wheels) == pins


def check_audit_and_approval(company):
    block = "small = refund('A-17', find_order('A-17')['balance'])\nfinal_answer([small, refund('B-52', 900)])"
    company.gateway.queue(code(block))
    assert company.support().returncode == 3
    log = company.audited()
    assert [line["tool"] for line in log if "tool" in line] == ["find_order", "refund"]
    assert (log[0]["task"], log[1]["code"], log[-1]["state"]) == ("Help.", block, "paused")

    resumed = company.ferrule("resume", log[0]["run"], "--approve")
    assert resumed.returncode == 0, resumed.stderr
    assert "Refunded 900.00 for B-52." in resumed.stdout
    refunds = [line["arguments"] for line in company.audited() if line.get("tool") == "refund"]
    assert refunds == ["{'number': 'A-17', 'amount': 40.0}", "{'number': 'B-52', 'amount': 900.0}"]
    assert [request.body["model"] for request in company.gateway.requests] == ["general"]


def check_nothing_loosens_it(company):
    for arguments, variables, reason in [
        (["--model", "acme:large"], {}, "Allowed models: acme:general, acme:fast"),
        (["--api-base", company.gateway.url], {}, "api_base"),
        (["--executor", "inprocess"], {}, "Allowed executors: local"),
        (["--network"], {}, "fixes network at False"),
        ([], {"FERRULE_MODEL": "openai:m", "FERRULE_PLUGINS": "*"}, "Left out by FERRULE_PLUGINS or the site policy"),
    ]:
        done = company.support(*arguments, **variables)
        assert (done.returncode, reason in done.stderr) == (2, True), done.stderr
    assert len(company.gateway.requests) == 1


def check_nothing_runs_unlogged(company):
    company.log.unlink()
    company.log.mkdir()
    assert "The site policy requires it, so the run stops" in company.support().stderr
    assert len(company.gateway.requests) == 1

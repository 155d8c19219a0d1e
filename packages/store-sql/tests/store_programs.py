"""Programs made of parts that are hard to resume, and a comparison of their interrupted runs with the whole one.

python packages/store-sql/tests/store_programs.py FIRST_SEED LAST_SEED prints the counts.
"""

import json
import random
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from ferrule import CodeAgent, SQLStore, hookimpl, tool
from ferrule.errors import InexactResume, RunPaused
from ferrule.events import Notice
from ferrule.testing import ScriptedModel, code

# For each part: what sets it up, what changes it later, and an expression that shows its state.
PARTS = {
    "shared": ("row = [1]\ntable = {'a': row, 'b': [row]}", "row.append(len(row))", "table"),
    "function": ("rate = 2\ndef scaled(x): return x * rate", "rate += 1", "scaled(10)"),
    "closure": (
        "def counter():\n    n = 0\n    def up():\n        nonlocal n; n += 1\n    return up, lambda: n\nup, "
        "now = counter()",
        "up()",
        "now()",
    ),
    "class": (
        "@dataclasses.dataclass\nclass Box:\n    n: int\n    made = []\n    def grow(self): self.n += 1\nbox = Box(1)",
        "box.grow(); Box.made.append(box)",
        "[box.n, isinstance(box, Box), [each is box for each in Box.made]]",
    ),
    "generator": ("squares = (n * n for n in range(99))", "next(squares)", "next(squares)"),
    "open file": (
        "log = open(start + '/log.txt', 'w')",
        "log.write('line ')",
        "[log.flush(), open(start + '/log.txt').read()]",
    ),
    "reader": ("Path('lines').write_text('abcdefgh' * 9)\nlines = open('lines')", "lines.read(2)", "lines.read(1)"),
    "sqlite": (
        "db = sqlite3.connect(start + '/db')\ndb.execute('create table t(n)')",
        "db.execute('insert into t values (1)')",
        "[db.execute('select count(*) from t').fetchone(), db.rollback(), db.execute('select * from t').fetchall()]",
    ),
    "sqlite committed": (
        "books = sqlite3.connect('books')\nbooks.execute('create table t(n)')",
        "books.execute('insert into t values (2)'); books.commit()",
        "books.execute('select sum(n) from t').fetchone()",
    ),
    "fitted": (
        "import numpy\nfit = numpy.polynomial.Polynomial.fit([0, 1, 2], [1, 3, 5], 1)\nhead = fit.coef[:1]",
        "head += 1",
        "round(float(fit(3)), 6)",
    ),
    "threads": (
        "with ThreadPoolExecutor(3) as pool:\n    looked = list(pool.map(look_up, range(3)))",
        "looked.append(look_up(9))",
        "looked",
    ),
    "open pool": (
        "workers = ThreadPoolExecutor(2)",
        "sizes = list(workers.map(len, ['a', 'bb']))",
        "workers.submit(abs, -1).result()",
    ),
    "processes": (
        "with ProcessPoolExecutor(2) as processes:\n    powers = list(processes.map(pow, [2, 3], [2, 2]))",
        "powers.append(0)",
        "powers",
    ),
    "program": (
        "said = subprocess.run('echo a >> tally; cat tally', shell=True, cwd=start, capture_output=True, "
        "text=True).stdout",
        "os.system(f'echo b >> {start}/tally')",
        "[said, open(start + '/tally').read()]",
    ),
    "seed": ("random.seed(7)", "random.random()", "random.randrange(1000)"),
    "directory": (
        "os.makedirs('deep/er')",
        "os.chdir('deep/er' if os.getcwd() == start else '..')",
        "os.getcwd()[len(start):]",
    ),
    "environment": (
        "os.environ['MARK'] = ''",
        "os.environ['MARK'] = os.environ.get('MARK', '') + 'x'",
        "os.environ.get('MARK')",
    ),
    "input": ("limit = int(open(IN + '/limit').read())\nnote('has read the limit')", "limit += 1", "limit"),
    "listing": ("found = sorted(os.listdir(IN))\nnote('has listed')", "found.append('more')", "found"),
    "balance": (
        "def debit():\n    was = int(open(OUT + '/balance').read())\n    Path(OUT, "
        "'balance').write_text(str(was - 100))",
        "debit()",
        "open(OUT + '/balance').read()",
    ),
    "in place": (
        "def bump():\n    with open(OUT + '/count', 'r+') as file:\n        n = int(file.read()); file.seek(0); "
        "file.write(str(n + 1))",
        "bump()",
        "open(OUT + '/count').read()",
    ),
    "inbox": (
        "total = 0\nfor name in sorted(glob.glob(OUT + '/inbox/*')):\n    total += int(open(name).read()); "
        "shutil.move(name, OUT + '/done')",
        "total += 1",
        "total",
    ),
    "gathered": (
        "import asyncio\nfetched = await asyncio.gather(*[look_up(n) for n in (4, 5, 6)])",
        "fetched.append(await look_up(7))",
        "fetched",
    ),
    "set": (
        "names = {f'n{n}' for n in range(60)}\nranks = [int(name[1:]) for name in names]",
        "ranks = [rank + 1 for rank in ranks]",
        "sorted(zip(names, ranks))",
    ),
    "hard link": (
        "Path(start, 'one').write_text('a')\nos.link(start + '/one', start + '/same')",
        "with open(start + '/one', 'a') as file:\n    file.write('b')",
        "open(start + '/same').read()",
    ),
    "library": (
        "import html.entities, logging\nlogging.getLogger('app').setLevel(1)",
        "html.entities.html5.update({'n;': html.entities.html5.get('n;', '') + 'x'}); "
        "logging.getLogger('app').level += 1",
        "[html.unescape('&n;'), logging.getLogger('app').level]",
    ),
    "temporary": (
        "import tempfile\nmade = [tempfile.mkdtemp()]",
        "made.append(tempfile.mkdtemp(dir=made[-1]))",
        "[os.listdir(outer) == [os.path.basename(inner)] for outer, inner in zip(made, made[1:])]",
    ),
    "slow": ("time.sleep(0.55)", "pass", "None"),
}
_USES_OUT = {"balance", "in place", "inbox"}
_IMPORTS = (
    "import dataclasses, glob, os, random, shutil, sqlite3, subprocess, time\nfrom pathlib import Path\n"
    "from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor\nstart = os.getcwd()\n"
)
_FILES = {"in/limit": "5", "out/balance": "1000", "out/count": "1", "out/inbox/a": "100", "out/inbox/b": "500"}


def generate(seed):
    """Four blocks, of three parts and calls between them. Consecutive seeds go through all the parts."""
    chance, names = random.Random(seed), list(PARTS)
    chosen = list(dict.fromkeys([names[seed % len(names)], *chance.sample(names, 2)]))
    series = [[PARTS[name][0], *[PARTS[name][1]] * 2] for name in chosen] + [[f"note('call {n}')" for n in (1, 2)]]
    statements = []
    while series := [each for each in series if each]:
        statements.append(chance.choice(series).pop(0))
    cuts = [0, *sorted(chance.sample(range(1, len(statements)), 2)), len(statements)]
    blocks = ["\n".join(statements[start:end]) for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    state = ", ".join(PARTS[name][2] for name in chosen)
    blocks = [_IMPORTS + blocks[0], *blocks[1:], f"note('last call')\nfinal_answer(repr([{state}]))"]
    return {"parts": chosen, "blocks": blocks}


def build(folder, store, asks=False, plugins=()):
    """With `asks`, every call of `note` pauses the run."""
    folder = Path(folder)
    program = json.loads(path.read_text()) if (path := folder / "program.json").exists() else generate(0)
    places = f"IN, OUT = {str(folder / 'in')!r}, {str(folder / 'out')!r}\n"

    @tool(requires_approval=asks)
    def note(text: str) -> None:
        """Note something."""
        with open(folder / "effects", "a") as effects:
            print(text, file=effects)

    @tool(idempotent=True)
    def look_up(n: int) -> int:
        """Look a number up."""
        return n * 10

    def reply(messages):
        number = sum(message.role == "assistant" for message in messages)
        blocks = [places + program["blocks"][0], *program["blocks"][1:]]
        return code(blocks[number] if number < len(blocks) else "final_answer('a block failed')")

    grants = {"read": [folder / "in"], "write": [folder / "out"] if _USES_OUT & set(program["parts"]) else []}
    options = {"executor_kwargs": grants if (folder / "in").exists() else {}, "plugins": plugins, "verbosity_level": -1}
    return CodeAgent([note, look_up], ScriptedModel(reply), store=store, **options)


class Trial:
    """One run of a program, in a folder of its own."""

    def __init__(self, root, program, name):
        self.folder, self.notices, self.id = root / name, [], name
        for path, text in {**_FILES, "program.json": json.dumps(program)}.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
        (self.folder / "out/done").mkdir()
        self.was_in_a_program = False

    @hookimpl
    def on_event(self, event):
        if isinstance(event, Notice):
            self.notices.append(event.kind)

    def effects(self):
        return path.read_text() if (path := self.folder / "effects").exists() else ""

    def change_what_was_read(self):
        if "has read the limit" in self.effects():
            (self.folder / "in/limit").write_text("999")
        if "has listed" in self.effects():
            (self.folder / "in/new").touch()

    def outcome(self, agent, answer):
        written = {str(path.relative_to(self.folder)): path for path in self.folder.glob("out/**/*") if path.is_file()}
        files = {name: path.read_bytes() for name, path in {**written, **agent.files}.items()}
        files.pop("db-journal", None)  # SQLite salts it anew in every run
        errors = [str(step.error) for step in agent.memory.steps if getattr(step, "error", None)]
        return answer, self.effects(), files, errors

    def verdict(self, go_on, expected):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # each comes with a notice
                outcome = go_on()
        except InexactResume as error:
            return "cut off in flight" if "program a second time" in str(error) and self.was_in_a_program else "refused"
        if "unknown_outcome" in self.notices:
            return "cut off in flight"
        if outcome == expected:
            return "exact"
        print(self.folder, self.notices, f"{outcome!r:.500}", f"{expected!r:.500}", sep="\n", file=sys.stderr)
        return "reported" if "divergence" in self.notices else "silently different"


def compare(seed, root, host):
    """How each interrupted run came out: killed just after each record, and paused at each call."""
    program, url = generate(seed), f"sqlite:///{root}/runs.db"
    store, calm, verdicts = SQLStore(url), Trial(root, program, "calm"), {}
    with build(calm.folder, store) as agent:
        expected = calm.outcome(agent, agent.run("Work.", run_id="calm"))
    assert not expected[3], (program, expected)

    def resume(trial):
        with build(trial.folder, store, plugins=[trial]) as agent:
            return trial.outcome(agent, agent.resume(trial.id))

    for number in range(len(store.read("calm"))):
        trial = Trial(root, program, f"killed-{number}")
        status = host(scenario="generated", folder=str(trial.folder), url=url, run_id=trial.id, boundary=2 * number + 1)
        assert status in (-signal.SIGKILL, 0)
        last = store.read(trial.id)[-1]
        kind, key, *_ = last.data["entries"][-1] if last.kind == "tape" else ("", "")
        trial.was_in_a_program = kind == "step" and key.startswith("program")
        trial.change_what_was_read()
        verdicts[trial.id] = trial.verdict(lambda trial=trial: resume(trial), expected)
    for name, is_fresh in (("paused-alive", False), ("paused-fresh", True)):
        trial = Trial(root, program, name)
        verdicts[name] = trial.verdict(lambda t=trial, f=is_fresh: _approve_each(t, store, f), expected)
    store.close()
    return verdicts


def _approve_each(trial, store, is_fresh):
    agent, decision = build(trial.folder, store, True, [trial]), None
    while True:
        try:
            answer = agent.resume(trial.id, **decision) if decision else agent.run("Work.", run_id=trial.id)
            agent.cleanup()
            return trial.outcome(agent, answer)
        except RunPaused as pause:
            decision = {"approve": True, "request_id": pause.request.id}
        trial.change_what_was_read()
        if is_fresh:
            agent.cleanup()
            agent = build(trial.folder, store, True, [trial])


def main(first, last):
    from store_hosts import warm_hosts

    counts = Counter()
    with warm_hosts() as host:
        for seed in range(first, last + 1):
            with TemporaryDirectory() as root:
                verdicts = compare(seed, Path(root).resolve(), host)
            counts.update(verdicts.values())
            odd = {name: verdict for name, verdict in verdicts.items() if verdict not in ("exact", "cut off in flight")}
            print(seed, generate(seed)["parts"], odd or "", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

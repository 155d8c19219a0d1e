"""What libraries keep in their objects and modules is the same after a checkpoint, or is rebuilt by a replay."""

import pytest

pytestmark = pytest.mark.needs("the everyday libraries")

CHECKPOINTED = "import threading\n(t := threading.Thread()).start()\nt.join()"  # a thread makes one due
# What sets each case up, and an expression that shows whether it still acts the same.
CASES = {
    "pandas": (
        """
import pandas as pd
pd.set_option('display.max_rows', 4)
df = pd.DataFrame({'a': range(9), 'b': list('abcdefghi')})
g = df.groupby('b')
s = df.a
df.to_excel('x.xlsx')
xl = pd.ExcelFile('x.xlsx')
""",
        "[str(df), int(g.a.sum().sum()), xl.sheet_names]",
    ),
    "scikit-learn": (
        """
from sklearn.ensemble import RandomForestClassifier as R
import numpy as np
X = np.arange(40).reshape(20,2)
m = R(5, random_state=0).fit(X, X[:,0]%3==0)
np.random.seed(3)
rng = np.random.default_rng(1)
rng.random()
""",
        "[m.predict(X).tolist(), np.random.rand(), rng.random()]",
    ),
    "matplotlib": (
        """
import matplotlib.pyplot as plt
fig, ax = plt.subplots()
ax.plot([1,2])
plt.title('T')
""",
        "[plt.gca() is ax, plt.gca().get_title(), plt.get_fignums(), fig.savefig('a.png')]",
    ),
    "openpyxl": (
        """
import openpyxl
wb = openpyxl.Workbook()
ws = wb.active
ws['A1'] = 3
wb.save('a.xlsx')
w2 = openpyxl.load_workbook('a.xlsx')
""",
        "[ws is wb.active, ws['A1'].value, ws['B2'].value, w2.active['A1'].value, "
        "ws.column_dimensions['C'].width, wb.save('b.xlsx')]",
    ),
    "python-docx": (
        """
import docx
d = docx.Document()
p = d.add_paragraph('x')
""",
        "[p.add_run('y') and None, d.paragraphs[0].text]",
    ),
    "polars": (
        """
import polars as pl
d = pl.DataFrame({'a':[1,2]})
lz = d.lazy().filter(pl.col('a')>1)
""",
        "lz.collect().to_dicts()",
    ),
    "duckdb": (
        """
import duckdb
duckdb.sql('create table t as select 1 a')
c = duckdb.connect('f.duckdb')
c.sql('create table u as select 2')
""",
        "[duckdb.sql('select * from t').fetchall(), c.sql('select * from u').fetchall()]",
    ),
    "sympy": (
        """
import sympy as sp
x = sp.Symbol('x')
f = sp.lambdify(x, x**2)
""",
        "f(3)",
    ),
    "Pillow": (
        """
from PIL import Image, ImageDraw
im = Image.new('RGB',(4,4))
dr = ImageDraw.Draw(im)
""",
        "[dr.point((0,0),'red'), im.getpixel((0,0))]",
    ),
    "logger": (
        """
import logging, io
buf = io.StringIO()
lg = logging.getLogger('a')
lg.addHandler(logging.StreamHandler(buf))
lg.setLevel(10)
""",
        "[lg.debug('hi'), buf.getvalue()]",
    ),
    "log-level": (
        """
import logging
logging.getLogger('a').setLevel(10)
""",
        "logging.getLogger('a').level",
    ),
    "pydantic": (
        """
from pydantic import BaseModel
class M(BaseModel):
    a: int
m = M(a=1)
""",
        "[M(a='2').a, isinstance(m, M)]",
    ),
    "iterators": (
        """
import itertools, collections, re
c = itertools.count()
next(c)
it = iter([1,2,3])
next(it)
dd = collections.defaultdict(lambda: k)
k=1
N = collections.namedtuple('N','a')
n = N(1)
s = {'a','b','zz',5}
s |= set(range(100,200))
s -= set(range(100,199))
""",
        "[next(c), next(it), dd[0], isinstance(n,N), list(s)]",
    ),
    "views": (
        """
d = {'a':1}
v = d.keys()
vals = d.values()
ba = bytearray(b'ab')
mv = memoryview(ba)
""",
        "[d.update(b=2), list(v), list(vals), ba.__setitem__(0,65), bytes(mv)]",
    ),
    "statsmodels": (
        """
import statsmodels.formula.api as smf, pandas as pd
r = smf.ols('a~b', pd.DataFrame({'a':[1,2,4],'b':[1,2,3]})).fit()
""",
        "round(float(r.predict({'b':[4]})[0]),3)",
    ),
    "temporary-files": (
        """
import tempfile
td = tempfile.TemporaryDirectory()
open(td.name+'/a','w').write('x')
nt = tempfile.NamedTemporaryFile('w')
""",
        "[open(td.name+'/a').read(), nt.write('a')]",
    ),
    "decorators": (
        """
import functools
@functools.singledispatch
def f(x): return 0
@f.register
def _(x: int): return k
k = 1
class A:
    @property
    def p(self): return k
    @functools.cached_property
    def q(self): return 2
""",
        "[globals().update(k=2), f(1), A().p, A().q]",
    ),
    "asyncio": (
        """
import asyncio
async def f(): return 1
r = asyncio.run(f())
q = asyncio.Queue()
q.put_nowait(1)
""",
        "[asyncio.run(f()), q.get_nowait()]",
    ),
    "array-views": (
        """
import numpy as np
a = np.arange(6)
b = a.reshape(2,3)
c = {'v': a[1:3]}
import pandas as pd
df = pd.DataFrame({'x': a}, copy=False)
""",
        "[a.__setitem__(1, 9), b.tolist(), c['v'].tolist(), df.x.tolist()]",
    ),
    "views-of-a-model": (
        "import numpy\nfit = numpy.polynomial.Polynomial([1.0, 2.0])\nhead = fit.coef[:1]\n",
        "[head.fill(5), float(fit(0))]",
    ),
    "random": (
        """
import random
from random import random as rr, randint
random.seed(2)
shuffle = random.shuffle
""",
        "[rr(), random.random(), randint(0,999)]",
    ),
    "descriptors": (
        """
import os
fd = os.open('f', os.O_RDWR|os.O_CREAT)
""",
        "os.write(fd, b'ab')",
    ),
    "open-archives": (
        """
import zipfile, csv
z = zipfile.ZipFile('a.zip','w')
z.writestr('a','b')
f = open('c.csv','w',newline='')
w = csv.writer(f)
w.writerow([1])
""",
        "[z.writestr('c','d'), z.close(), zipfile.ZipFile('a.zip').namelist(), w.writerow([2]), f.close(), "
        "open('c.csv','rb').read()]",
    ),
    "process": (
        """
import time, locale, os
t0 = time.monotonic()
os.environ['TZ']='Asia/Tokyo'
time.tzset()
os.umask(0o77)
""",
        "[time.monotonic() >= t0, time.strftime('%z'), os.umask(0)]",
    ),
    "decimal": (
        """
from decimal import *
getcontext().prec = 3
import builtins
builtins.zz = 1
""",
        "[str(Decimal(1)/3), hasattr(builtins,'zz')]",
    ),
    "reportlab-fonts": (
        """
from reportlab.lib.fonts import addMapping, tt2ps
from reportlab.pdfbase import pdfmetrics, ttfonts
added = [pdfmetrics.registerFont(ttfonts.TTFont('Vera', name)) for name in ['Vera.ttf']]
addMapping('Helvetica', 1, 0, 'Courier-Bold')
""",
        "['Vera' in pdfmetrics.getRegisteredFontNames(), tt2ps('Helvetica', 1, 0)]",
    ),
    "reportlab-plotly": (
        """
from reportlab.pdfgen import canvas
c = canvas.Canvas('a.pdf')
c.drawString(1,1,'a')
import plotly.express as px
fig = px.line(y=[1,2])
""",
        "[c.save(), len(fig.data)]",
    ),
}
WHOLE = ("pandas", "scikit-learn", "matplotlib", "openpyxl", "polars", "pydantic", "array-views", "random")


@pytest.mark.parametrize("name", CASES)
def test_a_restored_sandbox_acts_as_the_original(bank, name):
    setup, expression = CASES[name]
    last = f"final_answer(repr({expression}))"
    with bank.code_agent(setup + CHECKPOINTED, last) as original:
        expected = original.run("Go.", run_id="r")
    snapshot = next(snapshot for _, snapshot in original.store.load("r").snapshots() if snapshot)
    assert snapshot.checkpoint
    assert not (snapshot.lost and name in WHOLE)
    with bank.code_agent(last) as restored:
        assert (restored.resume(restored.fork("r", step=1)), bank.notices) == (expected, [])

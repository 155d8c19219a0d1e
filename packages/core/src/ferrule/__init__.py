from ferrule.errors import *
from ferrule.executors import *
from ferrule.hookspecs import hookimpl
from ferrule.models import *
from ferrule._optional import lazy_attributes
__getattr__ = lazy_attributes(__name__)

"""`DockerExecutor`, `E2BExecutor`, `ModalExecutor` and `BlaxelExecutor`, each from its plugin."""

from ferrule.registry._catalog import lazy_attributes

__all__: list[str] = []
__getattr__ = lazy_attributes(__name__)

# Saved by Ferrule. Saving to this folder again replaces this file.
from pathlib import Path

from ferrule import GradioUI, MultiStepAgent

agent = MultiStepAgent.from_folder(Path(__file__).parent)

if __name__ == "__main__":
    GradioUI(agent).launch()

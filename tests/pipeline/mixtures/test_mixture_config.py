import subprocess
import sys


def test_recipe_imports_no_mixture_algorithm():
    script = "import sys, highband.pipeline.recipe; print(*(name for name in sys.modules if 'mixtures.' in name))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "highband.pipeline.mixtures.config\n"

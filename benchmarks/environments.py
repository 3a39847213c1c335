"""An environment for each peer, whose pins clash with ours. It borrows whatever else is installed here."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REQUIREMENTS = {"pfl": "pfl==0.6.0", "flower": "flwr[simulation]==1.42.0"}


def python_of(peer: str) -> Path:
    """The interpreter that runs a peer. The first call installs it, which needs the network."""
    if peer not in REQUIREMENTS:
        return Path(sys.executable)
    home = ROOT / "build" / "peers" / peer
    python, installed = home / "bin" / "python", home / "installed"
    if not installed.exists() or installed.read_text() != REQUIREMENTS[peer]:
        venv.create(home, clear=True, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        pip = ["-m", "pip", "install", "--quiet", "--no-warn-conflicts", REQUIREMENTS[peer]]
        subprocess.run([python, *pip], check=True)
        installed.write_text(REQUIREMENTS[peer])
    return python

"""Every benchmark in turn, or those named: python benchmarks/all.py [queries] [jobs] ..."""

import subprocess
import sys
from pathlib import Path

NAMES = """queries wordcount commands signing logs jobs streaming mrjob_programs stores engines dashboard
chaos wan soak"""

if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or NAMES.split():
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)

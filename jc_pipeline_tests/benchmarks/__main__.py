"""python -m jc_pipeline_tests.benchmarks [--quick] [NAME...]"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def main():
    parser = argparse.ArgumentParser(description="Time each feature beside its peer or floor.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="small inputs only")
    options = parser.parse_args()
    for name in options.names or NAMES:
        print(f"\n## {name}\n\n| What | Measured | Beside |\n|---|---|---|", flush=True)
        with tempfile.TemporaryDirectory(prefix="jcp-benchmark-") as folder:
            for figure in import_module(f"{__package__}.bench_{name}").run(Path(folder), options.quick):
                value = f"{figure.value:,.0f}" if abs(figure.value) >= 100 else f"{figure.value:.3g}"
                print(f"| {figure.what} | {value} {figure.unit} | {figure.beside} |", flush=True)


if __name__ == "__main__":
    main()

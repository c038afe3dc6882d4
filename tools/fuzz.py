"""Fuzzes a target of tests/fuzz, replays its corpus, or checks that its work grows linearly."""

import argparse
import hashlib
import logging
import random
import runpy
import sys
import tempfile
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT))  # Last, so that an installed build is the one under test.

CORPUS = Path(tempfile.gettempdir(), "fastproxy-fuzz")


def fuzz(name: str, corpus: Path, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["fastproxy", "python_multipart"]):
        from tests.fuzz import TARGETS, mutation, seeds

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if rng.random() < 0.3:
            return bytes(atheris.Mutate(data, most))
        return mutation.mutate(data, rng)[:most]

    target, inputs = TARGETS[name]
    for number, data in enumerate(inputs):
        (corpus / f"seed-{number}").write_bytes(data)
    dictionary = corpus.with_suffix(".dict")
    words = ("".join(f"\\x{byte:02x}" for byte in word) for word in seeds.DICTIONARY)
    dictionary.write_text("".join(f'"{word}"\n' for word in words))
    flags = f"-max_total_time={seconds} -max_len=8192 -len_control=0 -timeout=10".split()
    paths = [f"-dict={dictionary}", f"-artifact_prefix={corpus}/", str(corpus)]
    atheris.Setup([sys.argv[0], *flags, *paths], target, custom_mutator=mutate)
    atheris.Fuzz()


def replay(name: str, corpus: Path, mutants: int) -> None:
    """A wrong type seldom reaches new code, so a corpus keeps few: mutants put them back."""
    from tests.fuzz import TARGETS, mutation

    target, inputs = TARGETS[name]
    for data in [*inputs, *map(Path.read_bytes, sorted(corpus.iterdir()))]:
        for number in range(mutants + 1):
            rng = random.Random(b"%d%b" % (number, data))
            given = mutation.mutate(data, rng) if number else data
            try:
                seen = hashlib.sha1(ascii(target(given)).encode()).hexdigest()
                if mutation.is_deep(given):
                    seen = "deep"  # Compiled calls use no Python stack, so the limit is higher.
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                seen = f"FAILED {type(error).__name__} {Path(place.filename).name}:{place.lineno}"
            print(hashlib.sha1(data).hexdigest(), number, seen)


def check_growth(name: str, seed: int, count: int) -> None:
    # By its path, since importing its package would compile the gateway's expressions first.
    runpy.run_path(str(ROOT / "tests/fuzz/meter.py"))["count_every_character"]()
    from tests.fuzz.growth import WORK, findings

    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    has_failed = False
    for target in WORK if name == "all" else [name]:
        found = list(findings(target, seed, count))
        print(f"{target}: {len(found)} findings", *found, sep="\n  ")
        has_failed |= bool(found)
    sys.exit(has_failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="a name from tests/fuzz/__init__.py")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--corpus", type=Path, default=CORPUS)
    parser.add_argument(
        "--replay", type=int, metavar="N", help="print a digest for each input and N mutants of it"
    )
    parser.add_argument(
        "--growth", type=int, metavar="N", help="grow N parts of the seeds; the target may be `all`"
    )
    parser.add_argument("--seed", type=int, default=0, help="which parts --growth picks")
    options = parser.parse_args()
    if options.growth is not None:
        check_growth(options.target, options.seed, options.growth)
    corpus = options.corpus / options.target
    corpus.mkdir(parents=True, exist_ok=True)
    if options.replay is None:
        fuzz(options.target, corpus, options.seconds)
    else:
        replay(options.target, corpus, options.replay)


if __name__ == "__main__":
    main()

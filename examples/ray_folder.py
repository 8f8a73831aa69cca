"""Encode or decode a whole folder with Ray Data, with one engine for each actor and GPU.

IN/a/b.flac becomes OUT/a/b.flac.npy, and IN/a/b.npy becomes OUT/a/b.npy.wav. Every node must see the three folders.
A file appears whole or not at all, so a rerun skips those that are there. A batch of latents gives numbered WAVs, and
then an empty b.npy.wav.done. The exit code is 1 if any file was bad.
"""

import argparse
import os
import sys
from pathlib import Path

import ray

import engine_build


class Worker:
    def __init__(self, verb: str, engines: Path) -> None:
        self.convert = (
            engine_build.Encoder(engines).encode_file if verb == "encode" else engine_build.Decoder(engines).decode_file
        )

    def __call__(self, row: dict[str, str]) -> dict[str, str]:
        try:
            self.convert(row["source"], row["target"])
        except engine_build.DeviceLost as error:
            # The file is not at fault. Ray replaces an actor that dies, and gives the new one its work.
            print(error, file=sys.stderr, flush=True)
            os._exit(1)
        except (ValueError, OSError, engine_build.Error) as error:
            return {**row, "error": str(error)}
        if not Path(row["target"]).exists():
            Path(f"{row['target']}.done").touch()
        return {**row, "error": ""}


def unfinished(sources: Path, targets: Path, suffix: str) -> list[dict[str, str]]:
    rows = []
    for source in sorted(sources.rglob("*")):
        name = source.relative_to(sources)
        target, is_hidden = targets / f"{name}{suffix}", any(part.startswith(".") for part in name.parts)
        if is_hidden or source.is_relative_to(targets) or not source.is_file():
            continue
        marks = (target, Path(f"{target}.done"))
        if not any(mark.exists() and mark.stat().st_mtime >= source.stat().st_mtime for mark in marks):
            rows.append({"source": str(source), "target": str(target)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("verb", choices=["encode", "decode"])
    parser.add_argument("sources", metavar="IN", type=Path)
    parser.add_argument("targets", metavar="OUT", type=Path)
    parser.add_argument("--engines", type=Path, required=True, help="an output folder of engine-build")
    arguments = parser.parse_args()
    sources, targets, engines = (path.resolve() for path in (arguments.sources, arguments.targets, arguments.engines))
    if not sources.is_dir() or sources.is_relative_to(targets):
        parser.error("IN must be a folder that is not within OUT")
    rows, bad = unfinished(sources, targets, ".npy" if arguments.verb == "encode" else ".wav"), 0
    if rows:
        ray.init()
        gpus = int(ray.cluster_resources().get("GPU", 0))
        # On the CPU, one engine uses every core of its node.
        actors = gpus or sum(node["Alive"] for node in ray.nodes())
        # A block is the unit that is tried again when its worker dies.
        files = ray.data.from_items(rows, override_num_blocks=min(len(rows), 10_000))
        done = files.map(
            Worker,
            fn_constructor_args=(arguments.verb, engines),
            compute=ray.data.ActorPoolStrategy(size=actors),
            num_gpus=min(gpus, 1),
            num_cpus=1,
        )
        for row in done.iter_rows():
            if row["error"]:
                bad += 1
                print(f"{row['source']}: {row['error']}", file=sys.stderr)
    print(f"{len(rows) - bad} files done, {bad} bad")
    sys.exit(bool(bad))


if __name__ == "__main__":
    main()

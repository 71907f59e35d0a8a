"""Run this package and its peers in turns, check that they agree, and print how much faster it is."""

import argparse
import contextlib
import tempfile
from importlib.util import find_spec
from pathlib import Path

import keras_rcnn_tx as krt
from tools.benchmark import accuracy, engines, interfaces, jobs, video
from tools.benchmark.turns import Rival, fastest_form, kept, take_turns


def compare(name, folder, backends, rounds):
    job = jobs.JOBS[name](folder)
    print(f"{name}: {job.title}", flush=True)
    with contextlib.ExitStack() as stack:
        peers = []
        for label, (function, forms) in job.peers.items():
            path = folder / f"{name}, {label}.pickle"
            form = kept(path, lambda f=function, forms=forms: fastest_form(f, job.args, forms))
            peers.append(Rival(stack, label, function, job.args, form))
        ours = [Rival(stack, backend, job.ours, job.args, {}, backend) for backend in backends]
        agreements = [job.check(rival.answer, *(peer.answer for peer in peers)) for rival in ours]
        take_turns([*peers, *ours], rounds or job.rounds)
        for peer in peers:
            print(f"  {peer}")
        for rival, agreement in zip(ours, agreements, strict=True):
            ratios = ", ".join(f"{peer.median / rival.median:.2f}x {peer.name}" for peer in peers)
            print(f"  {rival}\n    {ratios}; {agreement}", flush=True)


def main():
    names = [
        "photos",
        *accuracy.DETAILS,
        *accuracy.TRANSLATION,
        *jobs.JOBS,
        *engines.JOBS,
        "video",
        "interfaces",
    ]
    every = [*names, *accuracy.DETECTION, "gpu"]  # "photos" and "gpu" each stand for several.
    backends = [name for name in krt.startup.BACKENDS if find_spec(name)]
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(every)}")
    parser.add_argument("--backends", nargs="+", choices=backends, default=backends)
    parser.add_argument("--minutes", type=float, help="of our training; default: each job's target")
    parser.add_argument("--peer-minutes", type=float, default=10, help="of a peer's training")
    parser.add_argument("--rounds", type=int, help="of a timed job; default: 3, or 5 if short")
    parser.add_argument("--runs", type=int, default=3, help="of our training, for their median")
    parser.add_argument(
        "--keep",
        type=Path,
        help="keeps the peers' results, and our models until the source changes",
    )
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(every):
        parser.error(f"there is no job {unknown.pop()}")
    accuracy.print_setup(*backends, "torchvision", "transformers", "ctranslate2")
    budgets = args.minutes, args.peer_minutes, args.runs
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        chosen = args.jobs or (["gpu"] if jobs.HAS_GPU else names)
        for name in (job for own in chosen for job in (jobs.ON_A_GPU if own == "gpu" else [own])):
            if name in jobs.JOBS:
                compare(name, folder, args.backends, args.rounds)
            elif name in engines.JOBS:
                print(f"{name}:", flush=True)
                engines.JOBS[name](folder, args.backends, args.rounds or 3)
            elif name == "video":
                video.report(folder, args.backends, args.rounds or 3)
            elif name == "interfaces":
                interfaces.report(folder, args.backends)
            elif name == "photos":
                accuracy.compare_on_photos(folder, args.backends, *budgets)
            else:
                accuracy.compare(name, folder, args.backends, *budgets)


if __name__ == "__main__":
    main()

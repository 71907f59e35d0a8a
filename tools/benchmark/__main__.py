"""Run this package and its peers in turns, check that they agree, and print how much faster it is."""

import argparse
import contextlib
import tempfile
from importlib.util import find_spec
from pathlib import Path

import keras_rcnn_tx as krt
from tools.benchmark import accuracy, interfaces, jobs
from tools.benchmark.turns import Rival, fastest_form, kept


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
        agreements = [job.check(rival.answer, peers[0].answer) for rival in ours]
        for _ in range(rounds or job.rounds):
            for rival in (*peers, *ours):
                rival.take_turn()
        for peer in peers:
            print(f"  {peer}")
        for rival, agreement in zip(ours, agreements, strict=True):
            ratios = ", ".join(f"{peer.median / rival.median:.2f}x {peer.name}" for peer in peers)
            print(f"  {rival}\n    {ratios}; {agreement}", flush=True)


def main():
    names = ["photos", *accuracy.DETAILS, *accuracy.TRANSLATION, *jobs.JOBS, "interfaces"]
    every = [*names, *accuracy.DETECTION]  # "photos" runs all of these.
    backends = [name for name in krt.startup.BACKENDS if find_spec(name)]
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(every)}")
    parser.add_argument("--backends", nargs="+", choices=backends, default=backends)
    parser.add_argument("--minutes", type=float, help="of our training; default: each job's target")
    parser.add_argument("--peer-minutes", type=float, default=10, help="of a peer's training")
    parser.add_argument("--rounds", type=int, help="default: more for short jobs")
    parser.add_argument("--keep", type=Path, help="keeps trained models and the peers' results")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(every):
        parser.error(f"there is no job {unknown.pop()}")
    accuracy.print_setup(*backends, "torchvision", "transformers", "ctranslate2")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in args.jobs or (jobs.ON_A_GPU if jobs.HAS_GPU else names):
            if name in jobs.JOBS:
                compare(name, folder, args.backends, args.rounds)
            elif name == "interfaces":
                interfaces.report(folder, args.backends)
            elif name == "photos":
                accuracy.compare_on_photos(folder, args.backends, args.minutes, args.peer_minutes)
            else:
                accuracy.compare(name, folder, args.backends, args.minutes, args.peer_minutes)


if __name__ == "__main__":
    main()

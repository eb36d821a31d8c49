"""Run the peers: Stan, JAGS and emcee."""

import logging
import os
import re
import shutil
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import cmdstanpy
import emcee
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from benchmarks.harness import HERE, TERM, WORK, case, child_seconds, execute, timed

CHAINS = 2
MAKE_OPTIONS = (
    "STANCFLAGS=--O1",
    "STAN_NO_RANGE_CHECKS=true",
    "CPPFLAGS_OPTIM=-O3",  # conda's own -O2 comes after CmdStan's -O3
    "CXXFLAGS_OPTIM=-march=native -mtune=native -fno-math-errno",
)
cmdstanpy.utils.get_logger().setLevel(logging.ERROR)


@dataclass(frozen=True)
class PeerRun:
    draws: dict  # name → [chain, draw]
    warmup: float  # CPU-s, summed over chains
    sampling: float
    divergences: int = 0

    def named(self, names):
        """Only these quantities, given as new name → the peer's name."""
        return replace(self, draws={new: self.draws[old] for new, old in names.items()})

    def ess(self, tails=False):
        """Of the worst quantity."""
        methods = [{"method": "bulk"}] + [{"method": "tail", "prob": (0.05, 0.95)}] * tails
        return min(float(array_stats.ess(each, **method)) for each in self.draws.values() for method in methods)

    def r_hat(self):
        return max(float(array_stats.rhat(each)) for each in self.draws.values())

    def has_converged(self):
        return self.r_hat() <= 1.01 and self.ess() >= 400

    def seconds_to(self, ess, tails=False):
        """A run that has not converged cannot be scaled up, so its own time stands as a lower bound."""
        return self.warmup + self.sampling * min(ess / self.ess(tails), np.inf if self.has_converged() else 1)

    def caveat(self):
        return "" if self.has_converged() else " (a lower bound)"

    def means(self):
        rows = {name: (each.mean(), float(array_stats.mcse(each))) for name, each in self.draws.items()}
        return pd.DataFrame(rows, index=["mean", "mcse_mean"]).T.rename_axis(TERM)

    def health(self):
        return f"(peer: ESS {self.ess():.0f}, R-hat {self.r_hat():.3f}, {self.divergences} divergences)"


def population_terms(parameters, levels=()):
    """hierx's (parameter, term) → the name that every joint model in peers/ gives it."""
    names = {}
    for row, parameter in enumerate(parameters, 1):
        names[parameter, "intercept"] = f"intercept[{row}]"
        for column, level in enumerate([*levels, "residual"], 1):
            names[parameter, f"sd_{level}"] = f"sigma[{row},{column}]"
    return names


def agree_with(bench, label, ours, peer):
    bench.agree_on_means(label, ours, peer.means(), peer.health())


def _prefix(bench):
    if not bench.options.peers:
        raise SystemExit("This case needs CmdStan and JAGS. Give their conda prefix as --peers or HIERX_PEERS.")
    return bench.options.peers.resolve()


def _lengths(bench, warmup, draws):
    options = bench.options
    warmup, draws = bench.size((round(options.length * warmup), round(options.length * draws)), (20, 20))
    return options.warmup or warmup, options.draws or draws


def _make(bench, model, folder):
    """Compile a model in `folder`, and return the CPU time."""
    prefix = _prefix(bench)
    shutil.copy(HERE / "peers" / f"{model}.stan", folder)
    make = "make", "-C", prefix / "bin" / "cmdstan", *MAKE_OPTIONS, folder / model
    return execute("micromamba", "run", "-p", prefix, *make).cpu


def executable(bench, model):
    built, source = WORK / "stan" / model, HERE / "peers" / f"{model}.stan"
    if not (built.exists() and built.with_suffix(".stan").read_text() == source.read_text()):
        built.parent.mkdir(exist_ok=True)
        built.unlink(missing_ok=True)
        _make(bench, model, built.parent)
    return built


@case
def build(bench):
    """Compile every Stan model ahead of time."""
    for source in sorted((HERE / "peers").glob("*.stan")):
        executable(bench, source.stem)


@cache
def compile_seconds(bench, model):
    """One compilation from nothing, once CmdStan has built its own main object."""
    executable(bench, model)
    return np.nan if bench.options.quick else _make(bench, model, bench.folder())


def stan(bench, model, data, warmup, draws, **settings):
    facts = {name: np.asarray(each).tolist() for name, each in data.items()}, _lengths(bench, warmup, draws), settings
    key = f"{model}-{zlib.crc32(repr(facts).encode()):08x}"
    return bench.kept(key, _stan, bench, model, data, warmup, draws, settings)


def _stan(bench, model, data, warmup, draws, settings):
    os.environ["CMDSTAN"] = str(_prefix(bench) / "bin" / "cmdstan")
    program = cmdstanpy.CmdStanModel(exe_file=executable(bench, model))
    warmup, draws = _lengths(bench, warmup, draws)
    settings = {"seed": 1, "inits": 0.3, "max_treedepth": bench.size(10, 4)} | settings
    folder, started = bench.folder(), child_seconds()
    fit = program.sample(
        data,
        chains=CHAINS,
        parallel_chains=CHAINS,
        iter_warmup=warmup,
        iter_sampling=draws,
        show_progress=False,
        output_dir=folder,
        **settings,
    )
    cpu = child_seconds() - started
    logs = "".join(file.read_text()[-500:] for file in folder.glob("*.csv"))
    warm, kept = (sum(map(float, re.findall(rf"(\S+) seconds \({part}\)", logs))) for part in ("Warm-up", "Sampling"))
    share = warm / (warm + kept or 1)
    values = dict(zip(fit.column_names, fit.draws().T, strict=True))
    return PeerRun(values, cpu * share, cpu * (1 - share), int(fit.divergences.sum()))


def _r_dump(values):
    def spell(array):
        numbers = f"c({', '.join(map(repr, array.ravel('F').tolist()))})"
        return f"structure({numbers}, .Dim = c({', '.join(map(str, array.shape))}))" if array.ndim > 1 else numbers

    return "".join(f'"{name}" <- {spell(np.asarray(value))}\n' for name, value in values.items())


def jags(bench, model, data, inits, monitors, warmup, draws):
    warmup, draws = _lengths(bench, warmup, draws)

    def chain(seed):
        folder = bench.folder()
        (folder / "data").write_text(_r_dump(data))
        (folder / "inits").write_text(
            _r_dump(inits | {".RNG.seed": seed}) + '".RNG.name" <- "base::Mersenne-Twister"\n'
        )
        script = [
            f'model in "{HERE / "peers" / model}.jags"',
            f'data in "{folder}/data"',
            "compile",
            f'parameters in "{folder}/inits"',
            "initialize",
            f"update {warmup}",  # it adapts for the first half
            f'parameters to "{folder}/warm"',  # this file's time marks the end of the warm-up
            *(f"monitor {name}" for name in monitors),
            f"update {draws}",
            f'coda *, stem("{folder}/")',
        ]
        (folder / "script").write_text("\n".join(script) + "\nexit\n")
        started = time.time()
        execute(_prefix(bench) / "bin" / "jags", folder / "script")
        warm, done = ((folder / name).stat().st_mtime - started for name in ("warm", "chain1.txt"))
        names = np.loadtxt(folder / "index.txt", dtype=str, usecols=0)
        return names, np.loadtxt(folder / "chain1.txt", usecols=1).reshape(len(names), -1), warm / done

    started = child_seconds()
    with ThreadPoolExecutor(CHAINS) as threads:
        names, values, shares = zip(*threads.map(chain, range(1, CHAINS + 1)), strict=True)
    cpu, share = child_seconds() - started, np.mean(shares)
    return PeerRun(dict(zip(names[0], np.stack(values, axis=1), strict=True)), cpu * share, cpu * (1 - share))


def ensemble(bench, log_density, start, names, steps):
    """emcee on log_density(z[parameter, walker]). It starts from posterior draws, so it pays for no warm-up."""
    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.StretchMove(), 0.2)]
    sampler = emcee.EnsembleSampler(*start.T.shape, lambda walkers: log_density(walkers.T), moves=moves, vectorize=True)
    state = emcee.State(start.T, random_state=np.random.RandomState(1).get_state())
    _, cpu = timed(sampler.run_mcmc, state, bench.size(round(bench.options.length * steps), 10))
    return PeerRun(dict(zip(names, sampler.get_chain().T, strict=True)), 0.0, cpu)

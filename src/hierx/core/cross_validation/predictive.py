"""What the other units predict for a unit, in each of many states of the chains."""

import numpy as np

from hierx.core.cross_validation.states import Messages, States
from hierx.core.numerics.arrays import FloatArray
from hierx.core.stage2.moves.tree import BASE, GAIN, INFORMATION, PARENT, PRECISION, PRIOR_PRECISION, TARGET
from hierx.core.stage2.state import MEAN, OFFSET, ROOT_PRECISION


class Belief:
    """One tree's messages, along the paths of one fold's units, as those units are taken out and put back."""

    def __init__(self, messages: Messages) -> None:
        self.messages = messages
        self._changed: dict[int, tuple[FloatArray, FloatArray]] = {}

    def _path(self, unit: int) -> list[int]:
        """The unit's groups from the innermost out, then the root."""
        tree, path = self.messages.tree, [unit]
        while path[-1] != tree.starts[-1]:
            path.append(int(tree.links[path[-1], PARENT]))
        return path[1:]

    def _below(self, node: int) -> tuple[FloatArray, FloatArray]:
        return self._changed.get(node) or (self.messages.at(PRECISION, node), self.messages.at(INFORMATION, node))

    def _send(self, unit: int, precision: FloatArray, information: FloatArray) -> None:
        """Add this to the unit's message, and pass the change up."""
        for layer, node in enumerate(self._path(unit), start=1):
            before = self._below(node)
            after = self._changed[node] = np.maximum(before[0] + precision, 0), before[1] + information
            if layer < len(self.messages.variances):
                old, new = (1 / (1 + each[0] * self.messages.variances[layer]) for each in (before, after))
                precision, information = after[0] * new - before[0] * old, after[1] * new - before[1] * old

    def remove(self, unit: int) -> None:
        gain = self.messages.at(GAIN, unit)
        self._send(unit, -gain, -gain * self.messages.at(TARGET, unit))

    def add(self, unit: int, z: FloatArray, precision: FloatArray) -> None:
        self._send(unit, precision, precision * (z - self.messages.at(BASE, unit)))

    def predict(self, unit: int) -> tuple[FloatArray, FloatArray]:
        """The mean and variance of the unit's own mean."""
        *groups, root = self._path(unit)
        precision, information = self._below(root)
        variance = 1 / (precision + self.messages.tree.constants[PRIOR_PRECISION])
        mean = variance * information
        for layer, node in reversed(list(enumerate(groups, start=1))):
            precision, information = self._below(node)
            shrink = 1 / (1 + precision * self.messages.variances[layer])
            gain = self.messages.variances[layer] * shrink
            mean, variance = shrink * mean + gain * information, gain + shrink**2 * variance
        return mean + self.messages.at(BASE, unit), variance


class Predictive:
    """The normal predictive of one fold's units in turn, with their group effects and the intercept integrated out.

    Arrays are [parameter, path, state]. A path is one way of filling in the fold's earlier units.
    """

    def __init__(self, states: States, fold: list[int]) -> None:
        self.states, self.planes = states, {unit: states.of(unit) for unit in fold}
        self._beliefs = {messages.tree.parameter: Belief(messages) for messages in states.messages}
        for belief in self._beliefs.values():
            for unit in fold:
                belief.remove(unit)

    def moments(self, unit: int, n_paths: int) -> tuple[FloatArray, FloatArray]:
        """The mean and inverse SD. The latter is 0 for a parameter with no residual."""
        units = self.planes[unit]
        planes = units[MEAN] + units[OFFSET], units[ROOT_PRECISION] * self.states.inverse_sd
        mean, inverse_sd = (np.repeat(plane[:, None], n_paths, axis=1) for plane in planes)
        for parameter, belief in self._beliefs.items():
            mean[parameter], variance = belief.predict(unit)
            inverse_sd[parameter] = 1 / np.sqrt(variance + inverse_sd[parameter] ** -2)
        return mean, inverse_sd

    def add(self, unit: int, z: FloatArray) -> None:
        precision = (self.planes[unit][ROOT_PRECISION] * self.states.inverse_sd) ** 2
        for parameter, belief in self._beliefs.items():
            belief.add(unit, z[parameter], precision[parameter])

    def log_density(self, mean: FloatArray, inverse_sd: FloatArray, z: FloatArray, varying: list[int]) -> FloatArray:
        """For z[parameter, candidate, path, state], over the parameters that have a residual."""
        whitener = self.states.whitener
        residuals = [(z[index] - mean[index]) * inverse_sd[index] for index in varying]
        constant = np.log(inverse_sd[varying]).sum(axis=0) - len(varying) / 2 * np.log(2 * np.pi)
        if whitener.size:
            constant += np.log(whitener[varying, varying]).sum(axis=0)
            residuals = [
                sum(whitener[i, j] * each for j, each in zip(varying, residuals, strict=True) if j <= i)
                for i in varying
            ]
        return constant - 0.5 * sum((np.square(each) for each in residuals), np.zeros(z.shape[1:]))

    def draw(self, unit: int, rng: np.random.Generator) -> FloatArray:
        """One draw for each state, [parameter, state], before any unit of the fold is put back."""
        mean, inverse_sd = (each[:, 0] for each in self.moments(unit, 1))
        noise: FloatArray = rng.standard_normal(mean.shape)
        if self.states.whitener.size:
            noise = np.linalg.solve(self.states.whitener.transpose(2, 0, 1), noise.T[..., None])[..., 0].T
        return mean + np.divide(noise, inverse_sd, out=np.zeros_like(noise), where=inverse_sd > 0)

"""Random draws that deterministic and stochastic studies share."""

import math
import random

from .description import Change, Description, Reaction

DURATION = 8


class StudyBuilder:
    """Adds random parts to `description`. Rates are of order 1, and amounts of order `unit`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.description = Description()
        self.rate_constants = []

    def draw_boolean(self, probability=0.5):
        return self.random.random() < probability

    def draw_loguniform(self, lower, upper):
        return float(f"{math.exp(self.random.uniform(math.log(lower), math.log(upper))):.4g}")

    def draw_species(self):
        names = [name for name in self.description.species if name != self.description.sink]
        return self.random.choice(names)

    def draw_grid_time(self, lower, upper):
        """Draw a multiple of 0.5 after the start, so that times of the protocol often coincide."""
        return self.description.start_time + self.random.randint(2 * lower, 2 * upper) / 2

    def add_parameter(self, prefix, value, scale=None):
        name = f"{prefix}{len(self.description.parameters)}"
        self.description.parameters[name] = float(f"{value:.12g}")
        self.description.parameter_scales[name] = scale or value
        return name

    def add_time(self, prefix, value):
        return self.add_parameter(prefix, value, scale=1.0)

    def add_rate_constant(self, order=1, lower=0.2, upper=2.0):
        value = self.draw_loguniform(lower, upper) * self.description.unit ** (1 - order)
        self.rate_constants.append(self.add_parameter("k", value))
        return self.rate_constants[-1]

    def add_amount(self, prefix, lower=0.2, upper=2.0):
        return self.add_parameter(
            prefix, self.draw_loguniform(lower, upper) * self.description.unit
        )

    def add_mass_action(self, reactants, products, **bounds):
        constant = self.add_rate_constant(len(reactants), **bounds)
        self.description.reactions.append(Reaction(reactants, products, constant, mass_action=True))

    def add_reaction(self, reactants, products, law):
        self.description.reactions.append(Reaction(reactants, products, law))

    def add_onset(self):
        """Add the time at which a rate switches on: the start, just after it, or later."""
        start_time = self.description.start_time
        choices = [start_time, start_time + 1e-9, self.draw_grid_time(0, 4)]
        choices.append(start_time + self.draw_loguniform(0.1, 3))
        onset = self.add_time("lag", self.random.choice(choices))
        self.description.switch_times.append(onset)
        return onset

    def add_switch(self):
        """Return a step or a pulse."""
        onset = self.add_onset()
        if self.draw_boolean(0.3):
            return f"step({onset})"
        width = self.add_parameter("width", self.random.choice([0.01, 0.5, 1.0, 2.3]))
        self.description.switch_times.append(f"{onset} + {width}")
        return f"pulse({onset}, {width})"

    def add_protocol(self, add_dose):
        """Add runs, changes and observation times. `add_dose()` returns a parameter's name."""
        description = self.description

        def draw_commuting_assignments():
            if self.draw_boolean(0.7):
                target = self.draw_species()
                return {target: f"{target} + {add_dose()}"}
            target = self.random.choice(self.rate_constants)
            return {target: f"{self.random.choice([0, 0.5, 2])} * {target}"}

        run_ends = sorted({self.draw_grid_time(0, 2) for _ in range(self.random.randint(0, 2))})
        if description.settles:
            run_ends = sorted({description.start_time, *run_ends})
        elif description.start_time in run_ends:
            run_ends.remove(description.start_time)
        for time in run_ends:
            description.changes_between_runs.append(Change(str(time), draw_commuting_assignments()))

        end_time = description.start_time + DURATION
        times = {self.draw_grid_time(3, DURATION) for _ in range(2)} | {end_time}
        description.observation_times = sorted(times)

        for _ in range(self.random.choice([0, 1, 1, 2])):
            assignments = draw_commuting_assignments()
            candidates = [description.start_time, *run_ends, *sorted(times - {end_time})]
            candidates += [self.draw_grid_time(0, DURATION - 1) + 0.2 * index for index in range(3)]
            for time in sorted(set(self.random.sample(candidates, self.random.randint(1, 3)))):
                description.scheduled_changes.append(Change(self.add_time("td", time), assignments))

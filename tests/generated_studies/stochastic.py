"""Draws stochastic studies whose master equation has at most a few thousand states."""

from .builder import StudyBuilder
from .description import Event, Readout


def generate_stochastic_study(seed):
    return StochasticBuilder(f"stochastic {seed}").build_description()


class StochasticBuilder(StudyBuilder):
    def build_description(self):
        description = self.description
        description.engine = self.random.choice(["ssa", "tau_leap"])
        description.start_time = self.random.choice([0.0, 0.0, 0.0, -3.0, 20.0])
        # `tau_leap` is exact at low counts, so it mostly gets one abundant species.
        if self.draw_boolean(0.7 if description.engine == "tau_leap" else 0.15):
            description.unit = self.random.choice([60, 200, 500])
            description.max_counts = {"A": 14 * description.unit}
            description.replicate_count = 4000
        else:
            description.unit = 3
            description.max_counts = {"A": 60, "B": 50}
            description.replicate_count = 10_000

        for name in description.max_counts:
            description.species[name] = self.add_count("initial") if self.draw_boolean() else "0"
        self.add_network()
        self.add_event()
        self.add_protocol(lambda: self.add_count("dose"))
        for name in description.species:
            description.readouts[f"mean_{name}"] = Readout(name, description.unit)
        product = f"A * {self.draw_species()}"
        description.readouts["second_moment"] = Readout(product, description.unit**2)
        # A path that overshoots a threshold changes this moment far more than the mean.
        for name in description.parameters:
            if name.startswith("threshold"):
                description.readouts[f"spread_{name}"] = Readout(
                    f"(A - {name})^2", description.unit**2
                )
        return description

    def add_count(self, prefix):
        return self.add_parameter(prefix, self.random.randint(0, self.description.unit))

    def add_network(self):
        products = ["A"] * self.random.choice([1, 1, 2])
        inflow = self.add_rate_constant(0, 0.4, 0.8)
        self.add_reaction([], products, f"{inflow} * {self.draw_modulation()}")
        self.add_mass_action(["A"], [], lower=0.7, upper=1.5)
        has_second_species = "B" in self.description.species
        if has_second_species:
            self.add_mass_action(["A"], self.random.choice([["B"], ["A", "B"]]), upper=0.8)
            self.add_mass_action(["B"], [], lower=0.8)
        name = self.draw_species()
        match self.random.choice(["none", "dimer", "michaelis", "timed", "binding"]):
            case "dimer":
                self.add_mass_action([name, name], [], upper=0.6)
            case "michaelis":
                law = f"{self.add_rate_constant(0)} * {name} / ({self.add_amount('K', 0.02)} + {name})"
                self.add_reaction([name], [], law)
            case "timed":
                law = f"{self.add_rate_constant()} * {name} * {self.add_switch()}"
                self.add_reaction([name], [], law)
            case "binding" if has_second_species:
                self.add_mass_action(["A", "B"], [])

    def draw_modulation(self):
        """Draw a factor between 0 and 2 for the inflow."""
        name = self.draw_species()
        match self.random.choice(
            ["none", "switch", "sine", "repression", "activation", "threshold"]
        ):
            case "switch":
                return self.add_switch()
            case "sine":
                return f"(1 + sin({self.add_parameter('w', self.draw_loguniform(1, 5))} * t))"
            case "repression":
                return f"(1 - hill({name}, {self.add_amount('K')}, {self.random.choice([2, 8])}))"
            case "activation":
                return f"(0.2 + 1 / (1 + ({self.add_amount('K', upper=1)} / {name})^2))"
            case "threshold":
                factor = self.random.choice([0, 0.2, 2])
                return f"(1 if {name} < {self.add_amount('threshold', upper=0.7)} else {factor})"
        return "1"

    def add_event(self):
        description = self.description
        name = self.draw_species()
        match self.random.choice(["none", "time", "count"]):
            case "time":
                time = self.add_time("te", self.draw_grid_time(0, 5) + 0.13)
                event = Event(f"t >= {time}", {name: self.add_count("dose")})
                event.delay = self.add_time("delay", self.random.choice([0, 1e-9, 0.31]))
                description.events.append(event)
            case "count":
                # Without a delay, and false after it fires, so the process stays Markov.
                count = round(self.draw_loguniform(0.5, 1.5) * description.unit)
                condition = f"{name} >= {self.add_parameter('threshold', count)}"
                description.events.append(Event(condition, {name: "0"}, initial_value=False))

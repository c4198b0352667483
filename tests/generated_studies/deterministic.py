"""Draws studies for the ODE solver."""

import itertools

from .builder import StudyBuilder
from .description import Event, Readout


def generate_value_study(seed):
    return DeterministicBuilder(f"values {seed}").build_description(readout_count=3)


def generate_derivative_study(seed):
    builder = DeterministicBuilder(f"derivatives {seed}")
    description = builder.build_description(readout_count=2)
    # A peak needs the SciPy reference, whose differences take 50 times as long as libRoadRunner's.
    for readout in description.readouts.values():
        if readout.functional == "peak" and builder.draw_boolean(0.85):
            readout.functional = "integral"
    names = list(description.parameters)
    timing = [name for name in names if name.startswith(("lag", "td", "te", "delay", "threshold"))]
    selected = builder.random.sample(timing, min(3, len(timing)))
    others = [name for name in names if name not in selected]
    description.differentiated_parameters = selected + builder.random.sample(others, 2)
    return description


class DeterministicBuilder(StudyBuilder):
    def build_description(self, readout_count):
        description = self.description
        description.unit = self.random.choice([1.0, 1.0, 1.0, 1e-12, 1e-6, 1e6, 1e15])
        description.start_time = self.random.choice([0.0, 0.0, 0.0, 0.0, -3.0, 20.0])
        description.settles = self.draw_boolean(0.2)
        self.add_network()
        if self.draw_boolean(0.3):
            self.add_compartments()
        self.add_events()
        self.add_protocol(self.add_dose)
        for index in range(readout_count):
            description.readouts[f"y{index}"] = self.draw_readout()
        return description

    def add_dose(self):
        if self.draw_boolean(0.15):
            return self.add_parameter("dose", 0.0, scale=self.description.unit)
        return self.add_amount("dose")

    def add_network(self):
        """Add a cascade in which an earlier species feeds or activates each later one."""
        description = self.description
        names = list("ABCD"[: self.random.randint(2, 4)])
        for name in names:
            is_present = self.draw_boolean(0.6 if name == "A" else 0.3)
            description.species[name] = self.add_amount("initial") if is_present else "0"

        if description.settles or description.species["A"] == "0" or self.draw_boolean(0.3):
            self.add_reaction([], ["A"], f"{self.add_rate_constant(0)}{self.draw_time_factor()}")
        for index, name in enumerate(names[1:], start=1):
            source = self.random.choice(names[:index])
            if self.draw_boolean():
                self.add_reaction([source], [name], self.draw_conversion_law(source))
            else:
                self.add_reaction([], [name], self.draw_activation_law(source))

        if self.draw_boolean(0.3):
            description.sink = "Waste"
            description.species["Waste"] = "0"
        for name in names:
            if description.settles or name == names[-1] or self.draw_boolean(0.6):
                self.add_mass_action(
                    [name], [description.sink] if description.sink else [], upper=5
                )
        for _ in range(self.random.randint(0, 2)):
            self.add_coupling(*self.random.sample(names, 2))

    def add_coupling(self, first, second):
        match self.random.choice(
            ["dimer", "catalysis", "exchange", "fast", "fraction", "gompertz"]
        ):
            case "dimer":
                self.add_mass_action([first, first], [second])
            case "catalysis":
                self.add_mass_action([first, second], [second])
            case "exchange":
                self.add_mass_action([first], [second])
            case "fast":
                self.add_mass_action([first], [second], lower=20, upper=100)
                self.add_mass_action([second], [first], lower=20, upper=100)
            case "fraction":  # 0 / 0 where both are absent, with the limit 0
                constant = self.add_rate_constant()
                law = f"{constant} * {second} * {first} / ({first} + {second})"
                self.add_reaction([second], [], law)
            case "gompertz" if self.description.species[first] != "0":
                capacity = self.add_amount("K")
                law = f"-{self.add_rate_constant()} * {first} * ln({first} / {capacity})"
                self.add_reaction([], [first], law)

    def add_exponent(self):
        return self.add_parameter("n", self.random.choice([0.5, 0.8, 1.0, 1.5, 2.0, 2.7, 4.0]))

    def draw_conversion_law(self, substrate):
        """Draw a rate that vanishes with `substrate`."""
        laws = ["linear", "michaelis", "hill"]
        if not self.description.settles:
            laws += ["weibull", "weibull", "linear"]
        match self.random.choice(laws):
            case "linear":
                return f"{self.add_rate_constant()} * {substrate}{self.draw_time_factor()}"
            case "michaelis":
                half = self.add_amount("K", lower=0.01)
                return f"{self.add_rate_constant(0)} * {substrate} / ({half} + {substrate})"
            case "hill":
                return f"{self.add_rate_constant(0)} * {self.draw_hill_function(substrate)}"
            case "weibull":
                return f"{substrate} * {self.draw_weibull_hazard()}"

    def draw_hill_function(self, name):
        half = self.add_amount("K")
        exponent = self.add_exponent()
        return self.random.choice(
            [
                f"hill({name}, {half}, {exponent})",
                f"{name}^{exponent} / ({half}^{exponent} + {name}^{exponent})",
                f"1 / (1 + ({half} / {name})^{exponent})",
            ]
        )

    def draw_weibull_hazard(self):
        shape = self.add_parameter("shape", self.random.choice([0.5, 0.7, 0.9, 1.0, 1.5, 2.0]))
        scale = self.add_parameter("scale", self.draw_loguniform(2, 5))
        lag = self.add_onset()
        return f"({shape} / {scale} * ((t - {lag}) / {scale})^({shape} - 1) if t > {lag} else 0)"

    def draw_activation_law(self, activator):
        """Draw a non-negative rate of production that depends on `activator`."""
        constant = self.add_rate_constant(0)
        law = self.random.choice(["hill", "hill", "power", "root", "entropy", "threshold", "cap"])
        if law == "hill":
            return f"{constant} * {self.draw_hill_function(activator)}{self.draw_time_factor()}"
        ratio = f"({activator} / {self.add_amount('threshold' if law == 'threshold' else 'K')})"
        match law:
            case "power":
                return (
                    f"{constant} * {ratio}^{self.add_parameter('n', self.draw_loguniform(0.3, 1))}"
                )
            case "root":
                return f"{constant} * sqrt{ratio}"
            case "entropy":
                return f"{constant} / (1 + {ratio} * ln{ratio})"
            case "threshold":
                return f"({constant} if {ratio} > 1 else 0)"
            case "cap":
                return f"{constant} * min({ratio}, 1)"

    def draw_time_factor(self):
        """Draw ` * formula of t`, or an empty string."""
        if self.description.settles or self.draw_boolean(0.4):
            return ""
        start_time = self.description.start_time
        elapsed = f"(t - {start_time})" if start_time else "t"
        match self.random.choice(["switch"] * 3 + ["power", "sine", "square", "gaussian", "table"]):
            case "switch":
                return f" * {self.add_switch()}"
            case "power":
                exponent = self.add_parameter("n", self.draw_loguniform(0.2, 1))
                return f" * exp({exponent} * ln({elapsed}))"
            case "sine":
                return f" * (1 + sin({self.add_parameter('w', self.draw_loguniform(1, 5))} * t))"
            case "square":
                period = self.add_period([0, 0.3])
                return f" * (mod({elapsed}, {period}) < 0.3 * {period})"
            case "gaussian":
                centre = self.add_time("lag", start_time + self.draw_loguniform(0.5, 5))
                width = self.add_parameter("width", self.draw_loguniform(0.02, 0.5))
                self.description.switch_times += [
                    f"{centre} - 8 * {width}",
                    f"{centre} - 4 * {width}",
                    centre,
                ]
                return f" * exp(-((t - {centre}) / {width})^2)"
            case "table":
                times = sorted({start_time + 6, *(self.draw_grid_time(0, 5) for _ in range(3))})
                self.description.switch_times += map(str, times)
                return f" * interpolate({times}, {[self.random.randint(0, 2) for _ in times]})"

    def add_period(self, phases):
        """Add a period, with a switch at each of the fractions `phases` of every cycle."""
        period = self.add_parameter("period", self.draw_loguniform(2.1, 4))
        start_time = self.description.start_time
        for cycle, phase in itertools.product(range(4), phases):
            self.description.switch_times.append(f"{start_time} + {cycle + phase} * {period}")
        return period

    def add_event_time(self, lower=0, upper=5):
        # Off the protocol's grid: the manual leaves the order of an event and a dose open.
        time = self.add_time("te", self.draw_grid_time(lower, upper) + 0.13)
        self.description.switch_times.append(time)
        return time

    def add_compartments(self):
        description = self.description
        for compartment in ("Inner", "Outer"):
            size = self.add_parameter("size", self.draw_loguniform(0.5, 3))
            if not description.settles and self.draw_boolean():
                growth = self.add_parameter("growth", self.draw_loguniform(0.02, 0.2))
                size = f"{size} * exp({growth} * (t - {description.start_time}))"
            elif not description.settles and self.draw_boolean(0.3):
                size = f"{size} * (1 + step({self.add_event_time()}))"
            description.compartment_sizes[compartment] = size
        for name in description.species:
            description.compartment_by_species[name] = self.random.choice(["Inner", "Outer"])

    def add_events(self):
        events = self.description.events
        event_count = self.random.choice([0, 0, 1, 1, 2, 3])
        has_priorities = self.draw_boolean()
        # Distinct, because ties at a nonzero priority are resolved at random.
        priorities = self.random.sample(range(1, 10), event_count)
        for priority in priorities:
            is_coincident = bool(events) and self.draw_boolean()
            condition = events[-1].condition if is_coincident else self.draw_condition()
            event = Event(condition, self.draw_event_assignments())
            if is_coincident and events[-1].delay != "0" and self.draw_boolean():
                event.delay = self.add_time("delay", self.description.parameters[events[-1].delay])
            elif self.draw_boolean(0.6):
                event.delay = self.add_time("delay", self.random.choice([0, 1e-9, 0.31, 1.03]))
            event.priority = priority if has_priorities else 0
            event.persistent = self.draw_boolean(0.7)
            event.initial_value = self.draw_boolean()
            event.use_values_from_trigger_time = self.draw_boolean()
            events.append(event)

    def draw_condition(self):
        triggers = (
            ["time"]
            if self.description.settles
            else ["time", "species"] * 3 + ["window", "periodic", "both"]
        )
        match self.random.choice(triggers):
            case "time":
                return f"t >= {self.add_event_time()}"
            case "species":
                return self.draw_species_condition()
            case "window":
                return f"t >= {self.add_event_time(0, 2)} and t < {self.add_event_time(3, 4)}"
            case "periodic":
                period = self.add_period([0, 0.71, 0.8])
                return f"mod(t - {self.description.start_time}, {period}) >= 0.71 * {period}"
            case "both":
                return f"t >= {self.add_event_time()} and {self.draw_species_condition()}"

    def draw_species_condition(self):
        comparison = self.random.choice(["<", "<=", ">", ">="])
        return f"{self.draw_species()} {comparison} {self.add_amount('threshold', 0.1, 1.5)}"

    def draw_event_assignments(self):
        assignments = {}
        for _ in range(self.random.randint(1, 2)):
            target = self.draw_species()
            match self.random.choice(["add", "add", "reset", "halve", "transfer", "rate"]):
                case "add":
                    assignments[target] = f"{target} + {self.add_dose()}"
                case "reset":
                    assignments[target] = self.add_dose()
                case "halve":
                    assignments[target] = f"{target} / 2"
                case "transfer":
                    assignments[target] = f"{target} + 0.3 * {self.draw_species()}"
                case "rate":
                    constant = self.random.choice(self.rate_constants)
                    assignments[constant] = f"0.5 * {constant}"
        return assignments

    def draw_readout(self):
        unit = self.description.unit
        name = self.draw_species()
        match self.random.choice(
            ["value"] * 4 + ["sum", "integral", "integral", "ln", "ln", "peak"]
        ):
            case "sum":
                return Readout(f"{name} + 2 * {self.draw_species()}", unit)
            case "integral" | "peak" as functional:
                if self.draw_boolean(0.7):
                    return Readout(name, unit, functional)
                # The window opens before the first observation, and at no event or dose.
                start = self.add_time("from", self.draw_grid_time(0, 2) + 0.07)
                end = self.add_time("to", self.draw_grid_time(3, 7) + 0.07)
                self.description.switch_times += [start, end]
                return Readout(name, unit, functional, (start, end))
            case "ln" if self.is_always_positive(name):
                return Readout(name, 1.0, "ln")
        return Readout(name, unit)

    def is_always_positive(self, name):
        """Whether `name` starts positive, and no event or exponent under 1 can exhaust it."""
        description = self.description
        consuming_laws = [r.formula for r in description.reactions if name in r.reactants]
        return (
            description.species[name] != "0"
            and not any("^n" in law or "hill" in law for law in consuming_laws)
            and not any(
                event.assignments.get(name, "").startswith("dose") for event in description.events
            )
        )

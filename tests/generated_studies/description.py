"""A generated study as data, which the reference solvers read, and as `.rxn` text."""

from dataclasses import dataclass, field

type Assignments = dict[str, str]  # formula by target name


class ReferenceSolverError(Exception):
    """A reference solver gives no result for a study."""


@dataclass
class Reaction:
    reactants: list[str]
    products: list[str]
    formula: str
    mass_action: bool = False  # `formula` is the rate constant, not the whole law


@dataclass
class Event:
    condition: str
    assignments: Assignments
    delay: str = "0"
    priority: int = 0
    persistent: bool = True
    initial_value: bool = True
    use_values_from_trigger_time: bool = True


@dataclass
class Change:
    """Assignments of the protocol at the time that the formula `time` gives.

    Changes at equal times commute, since the manual leaves their order open.
    """

    time: str
    assignments: Assignments


@dataclass
class Readout:
    formula: str
    unit: float  # typical magnitude, which scales absolute tolerances
    functional: str | None = None  # "integral", "peak" or "ln"
    window: tuple[str, str] | None = None  # `from` and `to` of an integral or a peak

    @property
    def windowed_formula(self):
        """The formula, times 0 outside the window."""
        if not self.window:
            return self.formula
        return f"({self.formula}) * (t >= {self.window[0]}) * (t <= {self.window[1]})"


@dataclass
class Description:
    """A model and its experiment `e`, which has a row for each observation time."""

    unit: float = 1.0  # typical amount of a species
    engine: str = "ode"
    replicate_count: int = 1
    max_counts: dict[str, int] = field(default_factory=dict)  # truncation of the master equation

    species: Assignments = field(default_factory=dict)
    sink: str | None = None  # a species that accumulates and that nothing reads
    parameters: dict[str, float] = field(default_factory=dict)
    compartment_sizes: Assignments = field(default_factory=dict)
    compartment_by_species: dict[str, str] = field(default_factory=dict)
    reactions: list[Reaction] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    switch_times: list[str] = field(default_factory=list)  # where a rate or trigger is not smooth

    start_time: float = 0.0
    settles: bool = False
    scheduled_changes: list[Change] = field(default_factory=list)
    changes_between_runs: list[Change] = field(default_factory=list)
    observation_times: list[float] = field(default_factory=list)
    readouts: dict[str, Readout] = field(default_factory=dict)

    parameter_scales: dict[str, float] = field(default_factory=dict)  # for finite differences
    differentiated_parameters: list[str] = field(default_factory=list)

    @property
    def changes(self):
        return self.changes_between_runs + self.scheduled_changes

    def get_reference_atol(self, name):
        """Return a reference solver's absolute tolerance for the species or integral `name`."""
        is_on_log_scale = Readout(name, 1.0, "ln") in self.readouts.values()
        return self.unit * (1e-40 if is_on_log_scale else 1e-14)


def format_study(description):
    blocks = []
    if description.engine != "ode":
        blocks.append(format_block('study "Generated"', ["amounts = molecules"]))
    blocks.append(format_block("species", format_assignments(description.species)))
    blocks.append(format_block("parameters", format_assignments(description.parameters)))
    blocks.append(format_block("inputs", format_assignments(description.compartment_sizes)))
    for compartment in description.compartment_sizes:
        members = description.compartment_by_species.items()
        lines = [f"concentration {name}" for name, owner in members if owner == compartment]
        blocks.append(format_block(f"compartment {compartment}", lines))
    blocks.append(format_block("reactions", [*map(format_reaction, description.reactions)]))
    for index, event in enumerate(description.events):
        blocks.append(format_block(f"event event{index}", format_event(event)))
    blocks.append(format_block("experiment e", format_protocol(description)))
    if description.differentiated_parameters:
        blocks += [f"analysis d_{name} = elasticity(e.{name})\n" for name in description.readouts]
    return "".join(blocks)


def format_block(header, lines):
    return f"{header} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n" if lines else ""


def format_assignments(assignments):
    return [f"{name} = {formula}" for name, formula in assignments.items()]


def format_set(assignments):
    return "set " + ", ".join(format_assignments(assignments))


def format_reaction(reaction):
    reactants = " + ".join(reaction.reactants) or "0"
    products = " + ".join(reaction.products) or "0"
    keyword = "k" if reaction.mass_action else "rate"
    return f"{reactants} -> {products} @ {keyword} = {reaction.formula}"


def format_event(event):
    lines = [f"when {event.condition}", format_set(event.assignments)]
    if event.delay != "0":
        lines.append(f"delay = {event.delay}")
    if event.priority:
        lines.append(f"priority = {event.priority}")
    for option in ("persistent", "initial_value", "use_values_from_trigger_time"):
        lines.append(f"{option} = {str(getattr(event, option)).lower()}")
    return lines


def format_protocol(description):
    lines = [f"scan moment = {description.observation_times}"]
    if description.engine != "ode":
        lines += [f"engine = {description.engine}", f"replicates = {description.replicate_count}"]
    if description.start_time:
        lines.append(f"start at {description.start_time}")
    if description.settles:
        lines.append("settle")

    times_by_statement = {}
    for change in description.scheduled_changes:
        times_by_statement.setdefault(format_set(change.assignments), []).append(change.time)
    lines += [f"at [{', '.join(times)}] {text}" for text, times in times_by_statement.items()]

    for change in description.changes_between_runs:
        if float(change.time) > description.start_time:
            lines.append(f"run until {change.time}")
        lines.append(format_set(change.assignments))
    lines.append("run until moment")
    for name, readout in description.readouts.items():
        lines.append(f"observe {name} = {format_readout(readout)}")
    return lines


def format_readout(readout):
    if not readout.functional:
        return readout.formula
    window = ", from = {}, to = {}".format(*readout.window) if readout.window else ""
    return f"{readout.functional}({readout.formula}{window})"

"""Two published networks, written from their figures, as the ODE benchmarks use them."""

# Church et al. (2021), eLife 10:e68164, at a kinase dose of 0.1 µM.
AKAR4 = """
species {
  AKAR4 = 0.2
  C = 0.1
  AKAR4_C, AKAR4p = 0
}
parameters {
  kf = 0.018
  kb = 0.106
  kcat = 10.2
}
reactions {
  C + AKAR4 <-> AKAR4_C  @ kf = kf, kr = kb
  AKAR4_C -> AKAR4p + C  @ k = kcat
}
"""

# Calmodulin and PP2B in Eriksson et al. (2019), in nM.
_DISSOCIATION = {"K": (4646, 1124, 22959, 15836), "L": (600, 60, 800, 70)}
_ASSOCIATION = {
    "K": (0.0021524, 0.0088968, 0.028311, 0.041046),
    "L": (0.0016667, 0.016667, 0.008125, 0.092857),
}
_STEPS = [(kind, form, n) for kind, form in (("K", "CaM"), ("L", "PC")) for n in range(1, 5)]
CALMODULIN = "\n".join(
    [
        "inputs { Ca = 1000 }",
        "species {\nCaM0 = 300\nPP2B = 3\nCaM1, CaM2, CaM3, CaM4, PC0, PC1, PC2, PC3, PC4 = 0\n}",
        "parameters {\nP4 = 0.028\nkP = 0.046\nP0, P1, P2, P3 = detailed_balance()",
        *(f"{kind}{n} = {_DISSOCIATION[kind][n - 1]}" for kind, _, n in _STEPS),
        *(f"k{kind}{n} = {_ASSOCIATION[kind][n - 1]}" for kind, _, n in _STEPS),
        "}\nreactions {",
        *(
            f"{form}{n - 1} + Ca <-> {form}{n} @ kf = k{kind}{n}, Kd = {kind}{n}"
            for kind, form, n in _STEPS
        ),
        *(f"CaM{n} + PP2B <-> PC{n} @ kf = kP, Kd = P{n}" for n in range(5)),
        "}",
    ]
)
